"""Learning from noisy labels by small losses (Co-teaching), or by soft labels."""

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from fedrnc.learning import training
from fedrnc.learning.losses import entropy, imbalance
from fedrnc.learning.models import Classifier
from fedrnc.learning.sgd import SGD
from fedrnc.maths import Array, Rng
from fedrnc.settings.sections import Train

RAMP = 10  # the most steps over which the dropped share rises
HISTORY = 10  # predictions behind a soft label
BALANCE, ENTROPY = 1.2, 0.8  # JointOpt's weights at 70% noise


def co_teaching(
    fresh: Callable[[], Classifier],
    inputs: Array,
    labels: Array,
    train: Train,
    rng: Rng,
    forget_rate: float,
) -> tuple[Array, int]:
    """Train by Co-teaching (Han et al., 2018), and predict.

    Each of two networks learns from the other's low losses.

    Returns their mean logits, and the number of epochs over both.
    """
    models = [training.start_training(fresh(), train, rng) for _ in range(2)]
    optimizers = [SGD(model, train) for model in models]
    samples, targets = (
        torch.from_numpy(a).to(models[0].device) for a in (inputs, labels)
    )
    for epoch in range(train.epochs):
        dropped = dropped_share(forget_rate, epoch, train.epochs)
        for rows, batch in training.batches(samples, train, rng):
            each = [
                cross_entropy(m(batch), targets[rows], reduction="none") for m in models
            ]
            for optimizer, loss in zip(optimizers, crossed(each, dropped), strict=True):
                training.descend(optimizer, loss)
    first, second = (training.logits(model, inputs) for model in models)
    return (first + second) / 2, 2 * train.epochs


def crossed(losses: list[Tensor], dropped: float) -> tuple[Tensor, Tensor]:
    """Each network's mean loss over the samples that the other finds easiest."""
    first, second = losses
    return first[easiest(second, dropped)].mean(), second[
        easiest(first, dropped)
    ].mean()


def easiest(losses: Tensor, dropped: float) -> Tensor:
    """The places of the lowest of (batch,) losses, less the dropped share."""
    return losses.argsort()[: max(1, round((1 - dropped) * len(losses)))]


def dropped_share(forget_rate: float, step: int, steps: int) -> float:
    """Return the share of a batch that is dropped at this step.

    It rises from 0, since a network learns the right labels first.
    """
    return forget_rate * min(step / min(RAMP, steps / 2), 1)


class SoftLabels:
    """JointOpt's targets, (samples, classes), and the predictions that replace them."""

    def __init__(
        self, labels: Tensor, classes: int, history: Iterable[Tensor] = ()
    ) -> None:
        self.targets = one_hot(labels, classes).float()
        self.shares = self.targets.mean(dim=0)
        self.history = deque(history, maxlen=HISTORY)

    def begin_epoch(self) -> None:
        self.history.append(self.targets.clone())

    def loss(self, logits: Tensor, rows: Tensor, *weights: float) -> Tensor:
        """Note the predictions for these rows, and return their `joint_loss`."""
        self.history[-1][rows] = logits.detach().softmax(dim=1)
        return joint_loss(logits, self.targets[rows], self.shares, *weights)

    def update(self) -> None:
        """Make each target the mean of its sample's last predictions."""
        self.targets = torch.stack([*self.history]).mean(dim=0)


def joint_opt(
    fresh: Callable[[], Classifier],
    inputs: Array,
    labels: Array,
    train: Train,
    rng: Rng,
) -> tuple[Array, int]:
    """Train by JointOpt (Tanaka et al., 2018), and predict.

    It fits weights and labels by turns, and then learns those labels anew.

    The schedule has the paper's proportions. Returns logits and the number of epochs.
    """
    model = training.start_training(fresh(), train, rng)
    optimizer = SGD(model, train)
    samples, targets = (torch.from_numpy(a).to(model.device) for a in (inputs, labels))
    soft = SoftLabels(targets, model.head.out_features)
    for epoch in range(1, train.epochs + 1):
        soft.begin_epoch()
        for rows, batch in training.batches(samples, train, rng):
            training.descend(optimizer, soft.loss(model(batch), rows))
        if epoch >= 0.35 * train.epochs:
            soft.update()

    model, epochs = fresh(), int(np.ceil(0.6 * train.epochs))
    second = train.model_copy(update={"epochs": epochs})
    training.fit(model, inputs, soft.targets.cpu().numpy(), second, rng)
    return training.logits(model, inputs), train.epochs + epochs


def joint_loss(
    logits: Tensor,
    soft: Tensor,
    shares: Tensor,
    balance: float = BALANCE,
    sureness: float = ENTROPY,
) -> Tensor:
    """Add JointOpt's balance and entropy terms to the cross-entropy.

    `logits` and `soft` are (batch, classes), and `shares` is (classes,).
    """
    doubt, spread = entropy(logits), imbalance(logits, shares)
    return cross_entropy(logits, soft) + balance * spread + sureness * doubt
