"""FedELC (Jiang et al., CIKM 2024): FedNoRo, but the noisy sites learn their labels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from fedrnc import learning
from fedrnc.maths.class_sums import one_hot
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Share, Weight
from fedrnc.strategies.interface.method import trained
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.one_task.base import afresh, view_of
from fedrnc.strategies.one_task.fednoro import SENDS, FedNoRo

if TYPE_CHECKING:
    from torch import Tensor

SCALE = 10  # from a label's probabilities to its logits


class FedELCOptions(Options):
    warm_up: Share = 0.17
    """The share of the rounds before the sites are split into clean and noisy."""
    alpha: Weight = 0.5
    """The weight that holds a soft label to the given one."""
    beta: Weight = 0.2
    """The weight of the predictions' entropy."""
    label_lr: Weight = 1000
    """The step size of the labels' logits."""


class FedELC(FedNoRo):
    """FedELC: finds the noisy sites, which then learn soft labels by gradient.

    Each sample of a noisy site has logits for its label, which stay at the site.
    """

    spec = Spec(
        name="fedelc",
        summary="Finds the noisy sites, which then learn soft labels by gradient.",
        options=FedELCOptions,
        sends=SENDS,
        one_task=True,
        takes_denoiser=False,
    )
    options: FedELCOptions

    def train_noisy(self, site: Site) -> Reply:
        """Descend on weights and labels, then move the labels to the predictions."""
        import torch

        ledger, model, rows = site.ledger, site.global_model(), afresh(site)
        logits = SCALE * one_hot(ledger.label, site.classes)
        if "labels" in site.stored:
            free = ~ledger.decided
            logits[free] = site.stored["labels"]["logits"][free]
        table = site.tensor(logits)

        def loss(batch: learning.training.Batch) -> Tensor:
            own = table[batch.rows].requires_grad_()
            total = self.joint_loss(batch, own)
            [slope] = torch.autograd.grad(total, own, retain_graph=True)
            table[batch.rows] -= self.options.label_lr * slope
            return total

        mean = site.fit(model, rows, ledger.label[rows], loss, logit_adjust=False)
        soft = scipy.special.softmax(table.cpu().numpy()[rows], axis=1)
        logits[rows] = SCALE * (soft + np.exp(view_of(site, model, rows))) / 2
        site.stored["labels"] = {"logits": logits}
        ledger.correct(rows, logits[rows].argmax(axis=1))
        return trained(model, len(rows), mean)

    def joint_loss(self, batch: learning.training.Batch, soft: Tensor) -> Tensor:
        """Return the joint loss, given the labels' logits, (batch, classes).

        KL runs from the prediction.
        """
        from torch.nn.functional import cross_entropy

        ours, losses = self.options, learning.losses
        fit = losses.divergences(soft, batch.logits, 1).mean()
        fit = fit + ours.beta * losses.entropy(batch.logits)
        return fit / soft.shape[1] + ours.alpha * cross_entropy(soft, batch.labels)
