"""CNLL (Karim et al., 2022) at each site: split by divergence, and learn from both."""

from __future__ import annotations

import numpy as np
import scipy

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Positive, Weight
from fedrnc.strategies.interface.method import trained
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec
from fedrnc.strategies.shared.purifying import (
    Purifying,
    WarmUpOptions,
    both_buffers,
    purity_of,
)
from fedrnc.strategies.shared.warm_up import warmed_up


class CNLLOptions(WarmUpOptions):
    mixup: Weight = 0.2
    """MixUp's α; 0 turns it off."""
    temperature: Positive = 0.5
    """The temperature that sharpens the targets."""
    unlabelled_weight: Weight = 3
    """The weight that the noisy samples' loss reaches in a task's last round."""


class CNLL(Purifying):
    spec = Spec(
        name="cnll",
        summary="Splits each task, and learns from its noisy part without the labels.",
        options=CNLLOptions,
        takes_denoiser=False,
    )
    options: CNLLOptions

    def split(self, site: Site, rows: Array) -> tuple[Array, Array]:
        """Mark as clean the samples whose divergence is at most the task's mean."""
        ours = self.options
        model, labels = warmed_up(site, rows, ours.filter_epochs, ours.filter_lr)
        scores = jensen_shannon(site.logits(model, rows), labels)
        return scores <= scores.mean(), 1 - scores

    def train(self, site: Site) -> Reply:
        model, rows = site.global_model(), both_buffers(site)
        loss = site.fit(model, rows, site.ledger.label[rows], self.loss(site))
        return trained(model, len(rows), loss)

    def loss(self, site: Site) -> learning.training.Loss:
        """Return MixMatch's loss, with a uniform prior over the trusted labels."""
        ours, ledger = self.options, site.ledger
        known = np.isin(np.arange(site.classes), ledger.label[ledger.clean])
        ramp = (site.round + 1) / self.settings.train.rounds
        return learning.semi_supervised.mix_matching(
            site.tensor(purity_of(site) * ledger.trusted),
            site.tensor(known),
            site.rng,
            ours.mixup,
            temperature=ours.temperature,
            unlabelled_weight=ramp * ours.unlabelled_weight,
        )


def jensen_shannon(logits: Array, labels: Array) -> Array:
    """Return the Jensen-Shannon divergence of each prediction from its label.

    The result is (samples,), in bits, and at most 1.
    """
    shares = scipy.special.softmax(logits.astype(np.float64), axis=1)
    targets = np.eye(shares.shape[1])[labels]
    middle = (shares + targets) / 2
    both = sum(scipy.special.rel_entr(part, middle) for part in (shares, targets))
    bits: Array = np.sum(both, axis=1) / np.log(4)
    return bits
