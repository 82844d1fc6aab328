"""PODNet (Douillard et al., 2020) at each site: distil every stage, under proxies."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy
from pydantic import NonNegativeInt, PositiveInt

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Rng
from fedrnc.maths.exemplars import normalize
from fedrnc.maths.head import Shapes
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Weight
from fedrnc.strategies.continual import podnet
from fedrnc.strategies.interface.method import averaging, trained
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.shared.class_means import least_samples
from fedrnc.strategies.shared.herded import Herded, new_classes

if TYPE_CHECKING:
    from torch import Tensor


class PODNetOptions(Options):
    spatial_weight: Weight = 0.3
    """The weight of distilling the pooled maps of each stage."""
    flat_weight: Weight = 1
    """The weight of distilling the features."""
    proxies: PositiveInt = 10
    """How many vectors stand for each class."""
    margin: Weight = 0.6
    """The lead in cosine that the loss wants for the right class."""
    balance_rounds: NonNegativeInt = 2
    """Rounds after each task in which only the head trains, on the exemplars."""


def proxy_head(options: PODNetOptions, features: int) -> Shapes:
    """Declare a head of several vectors for each class, compared by cosine."""
    return {"proxies": (options.proxies, features)}


class PODNet(Herded):
    spec = Spec(
        name="podnet",
        summary="Herded exemplars, distillation of every stage, and cosine proxies.",
        options=PODNetOptions,
        head=proxy_head,
        takes_denoiser=False,
        from_scratch=True,
    )
    options: PODNetOptions

    def train(self, site: Site) -> Reply:
        import torch

        ours, rows = self.options, site.ledger.clean
        model, labels = site.model(imprinted(site)), site.ledger.label[rows]
        if "teacher" not in site.stored:
            loss = site.fit(model, rows, labels, self.loss(site))
            return trained(model, len(rows), loss)
        teacher, pod = site.model(site.stored["teacher"]).eval(), podnet.pod
        seen = len(np.unique(site.ledger.label[site.ledger.trusted]))
        growth = math.sqrt(seen / max(len(new_classes(site)), 1))

        def distilling(batch: learning.training.Batch) -> Tensor:
            with torch.no_grad():
                features = teacher.features(batch.inputs)
            spatial = pod.spatial_distance([*maps.values()], [*old_maps.values()])
            flat = pod.flat_distance(batch.features, features)
            distance = ours.spatial_weight * spatial + ours.flat_weight * flat
            return pod.nca(batch, ours.margin) + growth * distance

        with pod.stage_maps(model) as maps, pod.stage_maps(teacher) as old_maps:
            return trained(model, len(rows), site.fit(model, rows, labels, distilling))

    def loss(self, site: Site) -> learning.training.Loss:
        return lambda batch: podnet.pod.nca(batch, self.options.margin)

    def remember(self, site: Site, size: int) -> Array:
        """Keep the task's last backbone as the next teacher, and choose the buffer."""
        site.stored["teacher"] = site.received["weights"]
        return super().remember(site, size)

    def after(self) -> list[Phase]:
        rounds = averaging(
            "balance", self.options.balance_rounds, self.balance, "weights"
        )
        return [replace(rounds, after_task=True)]

    def balance(self, site: Site) -> Reply:
        """Train the head alone on the trimmed buffer.

        The trimmed buffer has as many samples of an old class as of a new one.
        """
        model, rows = site.global_model(), site.ledger.clean
        model.backbone.requires_grad_(False)
        loss = site.fit(model, rows, site.ledger.label[rows], self.loss(site))
        return trained(model, len(rows), loss)


def imprinted(site: Site) -> Arrays:
    """The global weights, with proxies for each of the site's classes."""
    weights, rows = site.received["weights"], site.ledger.clean
    proxies, labels = weights["head.proxies"].copy(), site.ledger.label[rows]
    for label in np.unique(labels):
        if not proxies[label].any():
            features = site.features(site.global_model(), rows[labels == label])
            count, least = proxies.shape[1], least_samples(site)
            proxies[label] = centres(normalize(features), count, least, site.rng)
    return weights | {"head.proxies": proxies}


def centres(points: Array, count: int, least: int, rng: Rng) -> Array:
    """(count, features): unit centres by k-means, which repeat if there are too few.

    A centre needs `least` points. If none has them, the centres are random.
    """
    found = np.zeros((0, points.shape[1]))
    if clusters := min(count, len(points) // least):
        found, _ = scipy.cluster.vq.kmeans(points, clusters, iter=1, seed=rng)
        nearest, _ = scipy.cluster.vq.vq(points, found)
        found = found[np.bincount(nearest, minlength=len(found)) >= least]
    if not found.any():
        found = rng.normal(size=(count, points.shape[1]))
    return normalize(found)[np.arange(count) % len(found)]
