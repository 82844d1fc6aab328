"""SPR (Kim et al., 2021) at each site: self-supervised replay, and a central filter."""

from __future__ import annotations

import numpy as np
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.continual.spr.centrality import clean_chances
from fedrnc.strategies.interface.method import trained
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec
from fedrnc.strategies.shared.purifying import SplitOptions
from fedrnc.strategies.shared.self_supervised import (
    SENDS,
    SelfSupervised,
    TuningOptions,
    needs_a_buffer,
)

GRAPH = 2000  # the most samples in one, since its size is their square


class SPROptions(TuningOptions, SplitOptions):
    expert_epochs: PositiveInt = 5
    """Epochs of the fresh network whose features split a task."""
    graphs: PositiveInt = 5
    """How many random graphs are drawn for each label."""


class SPR(SelfSupervised):
    spec = Spec(
        name="spr",
        summary="Learns features without labels, and tunes on central samples.",
        options=SPROptions,
        sends=SENDS,
        check=needs_a_buffer,
        takes_denoiser=False,
    )
    options: SPROptions

    def split(self, site: Site, rows: Array) -> tuple[Array, Array]:
        """Draw samples for the purified buffer, each by its chance of being clean."""
        expert = learning.models.fresh_model(
            self.architecture, site.classes, site.rng, site.device
        )
        if not self.architecture.frozen:
            self.contrast(site, expert, rows, self.options.expert_epochs)
        features, labels = site.features(expert, rows), site.ledger.given[rows]
        features, chances = features - features.mean(axis=0), np.zeros(len(rows))
        for label in np.unique(labels):
            members = site.rng.permutation(np.flatnonzero(labels == label))
            for part in np.array_split(members, len(members) // GRAPH + 1):
                chances[part] = clean_chances(
                    features[part], self.options.graphs, site.rng
                )
        return site.rng.random(len(rows)) < chances, chances

    def noisy_quota(self, size: int) -> int:
        return 0

    def tune(self, site: Site, model: learning.models.Classifier) -> Reply:
        rows = site.ledger.clean
        loss = site.fit(model, rows, site.ledger.label[rows], lr=self.options.tune_lr)
        return trained(model, len(rows), loss, "classifier")
