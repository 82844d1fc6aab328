"""FedFixer (Ji et al., AAAI 2024): two models choose samples for each other."""

import numpy as np
import torch
from torch import Tensor

from fedrnc.learning import training
from fedrnc.learning.models import Classifier, weights_of
from fedrnc.learning.sgd import SGD
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.one_task.static import Static

PERSONAL_DECAY = 1e-3


class FedFixer(Static):
    def train(self, site: Site) -> Reply:
        site.ledger.restore()
        rows, ours = site.ledger.clean, self.settings.fedfixer
        pair = Pair(site, torch.from_numpy(site.ledger.label[rows]).to(site.device))
        if len(rows) == 0:
            return Reply({"weights": weights_of(pair.shared)})
        samples = torch.from_numpy(site.inputs(rows)).to(site.device)
        picked = torch.zeros(pair.train.epochs, len(rows), device=site.device)
        losses = []
        for epoch in picked:
            for places, inputs in training.batches(samples, pair.train, site.rng):
                loss, epoch[places] = pair.step(inputs, pair.labels[places])
                losses.append(loss)
        site.ledger.doubt(rows[picked[-1].cpu().numpy() == 0])
        mean = site.worked(picked.numel() * (ours.steps + 1), training.mean_of(losses))
        summary = Summary(samples=round(float(picked.sum(dim=1).mean())), loss=mean)
        return Reply({"weights": weights_of(pair.shared)}, summary)


class Pair:
    """The two models of one round, both starting from the server's."""

    def __init__(self, site: Site, labels: Tensor) -> None:
        self.ours = ours = site.settings.fedfixer
        rise = (site.round - ours.warm_up / 5) / ours.warm_up
        self.beta = ours.beta * float(np.clip(rise, 0, 1))
        self.selecting = site.round >= ours.warm_up
        train = site.settings.train
        self.train = train.model_copy(update={"lr": train.lr / (1 + self.beta)})
        self.labels = labels
        self.prior = training.prior_of(labels, site.classes, train)
        self.shared, self.personal = site.global_model(), site.global_model()
        training.start_training(self.shared, train, site.rng)
        self.personal.mixed_precision = self.shared.mixed_precision
        self.shared_sgd = SGD(self.shared, self.train)
        decayed = self.train.model_copy(update={"weight_decay": PERSONAL_DECAY})
        self.personal_sgd = SGD(self.personal.train(), decayed)

    def step(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Learn from one batch. Returns the global model's loss and its samples."""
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
        return self.shared_sgd.descend(loss), for_shared

    def pick(self, model: Classifier, inputs: Tensor, labels: Tensor) -> Tensor:
        """1 where the label's loss is at most the mean over all labels, else 0."""
        if not self.selecting:
            return torch.ones_like(labels, dtype=torch.float32)
        losses = bounded_losses(model(inputs) + self.prior)
        return (losses.gather(1, labels[:, None])[:, 0] <= losses.mean(dim=1)).float()

    def loss(
        self, model: Classifier, inputs: Tensor, labels: Tensor, picked: Tensor
    ) -> Tensor:
        """Cross-entropy and the confidence regulariser, over the picked samples."""
        logits = model(inputs) + self.prior
        each = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        each = each - self.beta * bounded_losses(logits).mean(dim=1)
        return each @ picked / picked.sum().clamp(min=1)


def bounded_losses(logits: Tensor) -> Tensor:
    """The cross-entropy of every label. Unbounded, its reward would have no end."""
    return -(logits.softmax(dim=1) + 1e-8).log()
