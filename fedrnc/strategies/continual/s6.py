"""S6 (Li et al., 2023) at each site, RECONSTRUCTED for images from its abstract.

The three modules are the paper's. The rule and the losses within each are our choice.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.mixture import looks_clean
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Positive, Weight
from fedrnc.strategies.interface.method import trained
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec
from fedrnc.strategies.shared.purifying import WarmUpOptions, both_buffers
from fedrnc.strategies.shared.self_supervised import (
    SENDS,
    SelfSupervised,
    TuningOptions,
    needs_a_buffer,
)
from fedrnc.strategies.shared.warm_up import warmed_up

if TYPE_CHECKING:
    from torch import Tensor


class S6Options(TuningOptions, WarmUpOptions):
    tune_lr: Positive = 0.1
    """SGD's learning rate while the copy is tuned."""
    confidence: Fraction = 0.8
    """The probability at which a noisy sample's guessed label is used."""
    unlabelled_weight: Weight = 1
    """The weight of such a label."""


class S6(SelfSupervised):
    spec = Spec(
        name="s6",
        summary="Learns features without labels, and tunes on clean and guessed ones.",
        options=S6Options,
        sends=SENDS,
        check=needs_a_buffer,
        takes_denoiser=False,
    )
    options: S6Options

    def split(self, site: Site, rows: Array) -> tuple[Array, Array]:
        """Mark as clean the samples in the low component of a mixture of losses."""
        ours = self.options
        model, labels = warmed_up(site, rows, ours.filter_epochs, ours.filter_lr)
        losses = learning.training.losses(model, site.inputs(rows), labels)
        return looks_clean(losses), np.exp(-losses)

    def tune(self, site: Site, model: learning.models.Classifier) -> Reply:

        ours, rows = self.options, both_buffers(site)
        trusted = site.tensor(site.ledger.trusted)

        def loss(batch: learning.training.Batch) -> Tensor:
            return learning.semi_supervised.pseudo_labelled(
                batch, trusted[batch.rows], ours.confidence, ours.unlabelled_weight
            )

        mean = site.fit(model, rows, site.ledger.label[rows], loss, lr=ours.tune_lr)
        return trained(model, len(rows), mean, "classifier")
