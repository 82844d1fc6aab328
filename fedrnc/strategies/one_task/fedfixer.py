"""FedFixer (Ji et al., AAAI 2024): two models choose samples for each other."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.sections import Weight
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec
from fedrnc.strategies.one_task.base import OneTask, afresh
from fedrnc.strategies.one_task.cores2 import SieveOptions

if TYPE_CHECKING:
    from torch import Tensor

PERSONAL_DECAY = 1e-3


class FedFixerOptions(SieveOptions):
    pull: Weight = 15
    """λ, the distance regulariser's weight. Keep λ times `train.lr` well below 1."""
    steps: PositiveInt = 5
    """K, the personal model's steps on each batch."""


class FedFixer(OneTask):
    """FedFixer: a global and a personal model choose samples for each other.

    The personal model starts from the global one in each round, and is not kept.
    """

    spec = Spec(
        name="fedfixer",
        summary="A global and a personal model choose samples for each other.",
        options=FedFixerOptions,
        one_task=True,
        takes_denoiser=False,
    )
    options: FedFixerOptions

    def train(self, site: Site) -> Reply:
        """Train both models. The site counts by the samples picked in a mean epoch."""
        import torch

        rows, ours = afresh(site), self.options
        labels = site.tensor(site.ledger.label[rows])
        pair = Pair(site, labels, ours)
        if len(rows) == 0:
            return Reply({"weights": learning.models.weights_of(pair.shared)})
        samples = torch.from_numpy(site.inputs(rows)).to(site.device)
        picked = torch.zeros(pair.train.epochs, len(rows), device=site.device)
        losses = []
        for epoch in picked:
            for places, inputs in learning.training.batches(
                samples, pair.train, site.rng
            ):
                loss, epoch[places] = pair.step(inputs, pair.labels[places])
                losses.append(loss)
        site.ledger.doubt(rows[picked[-1].cpu().numpy() == 0])
        mean = site.worked(
            picked.numel() * (ours.steps + 1), learning.training.mean_of(losses)
        )
        summary = Summary(samples=round(float(picked.sum(dim=1).mean())), loss=mean)
        return Reply({"weights": learning.models.weights_of(pair.shared)}, summary)


class Pair:
    """The two models of one round, both starting from the server's."""

    def __init__(self, site: Site, labels: Tensor, ours: FedFixerOptions) -> None:
        self.ours = ours
        self.beta = ours.beta_in(site.round)
        self.selecting = site.round >= ours.warm_up
        train = site.settings.train
        self.train = train.model_copy(update={"lr": train.lr / (1 + self.beta)})
        self.labels = labels
        self.prior = learning.training.prior_of(labels, site.classes, train)
        self.shared, self.personal = site.global_model(), site.global_model()
        learning.training.start_training(self.shared, train, site.rng)
        self.personal.mixed_precision = self.shared.mixed_precision
        self.shared_sgd = learning.sgd.SGD(self.shared, self.train)
        decayed = self.train.model_copy(update={"weight_decay": PERSONAL_DECAY})
        self.personal_sgd = learning.sgd.SGD(self.personal.train(), decayed)

    def step(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Learn from one batch. Returns the global model's loss and its samples."""
        import torch

        with torch.no_grad():
            for_personal = self.pick(self.shared, inputs, labels)
            for_shared = self.pick(self.personal, inputs, labels)
        pairs = [
            *zip(self.personal.parameters(), self.shared.parameters(), strict=True)
        ]
        for _ in range(self.ours.steps):
            loss = self.loss(self.personal, inputs, labels, for_personal)
            self.personal_sgd.differentiate(loss)
            for theta, w in pairs:  # the distance regulariser's gradient
                if theta.grad is not None:
                    theta.grad.add_(theta.data - w.data, alpha=self.ours.pull)
            self.personal_sgd.step()
        for theta, w in pairs:
            w.data.lerp_(theta.data, min(self.ours.pull * self.train.lr, 1))
        loss = self.loss(self.shared, inputs, labels, for_shared)
        return learning.training.descend(self.shared_sgd, loss), for_shared

    def pick(
        self, model: learning.models.Classifier, inputs: Tensor, labels: Tensor
    ) -> Tensor:
        """Mark with 1 each label whose loss is at most the mean over all labels."""
        if not self.selecting:
            return labels.new_ones(len(labels)).float()
        return learning.sieve.passes(model(inputs) + self.prior, labels)

    def loss(
        self,
        model: learning.models.Classifier,
        inputs: Tensor,
        labels: Tensor,
        picked: Tensor,
    ) -> Tensor:
        """Cross-entropy and the confidence regulariser, over the picked samples."""
        logits = model(inputs) + self.prior
        return learning.sieve.confident_loss(logits, labels, picked, self.beta)
