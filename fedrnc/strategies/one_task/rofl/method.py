"""RoFL (Yang et al., 2022): trust a small loss if the class centroids agree."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records, prototypes
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Rate, Share, Weight
from fedrnc.strategies.interface.method import WEIGHTS, average_weights, trained
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import like_head
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Sum, Totals
from fedrnc.strategies.one_task import rofl
from fedrnc.strategies.one_task.base import OneTask, afresh
from fedrnc.strategies.shared.class_means import shareable

if TYPE_CHECKING:
    from torch import Tensor


class RoFLOptions(Options):
    warm_up: Share = 0.1
    """The share of the rounds before the global model's labels are used. The centroid
    term comes in over these."""
    forget_rate: Rate = 0.2
    """The share of a batch that is dropped in the end."""
    centroid_weight: Weight = 1
    """The weight of the mean squared difference between features and centroids."""
    entropy_weight: Weight = 0.8
    """The weight of the predictions' entropy."""


class RoFL(OneTask):
    """RoFL: keeps the small losses, and checks their labels against centroids.

    A site weighs its own centroids, so that the server needs only their sum.
    """

    spec = Spec(
        name="rofl",
        summary="Keeps the small losses, and checks their labels against centroids.",
        options=RoFLOptions,
        sends={
            "centroids": "each class's running mean feature, and how much it counts"
        },
        one_task=True,
        takes_denoiser=False,
    )
    options: RoFLOptions

    def training(self, name: str, rounds: int) -> Phase:
        sends = {**WEIGHTS, "centroids": Sum(like_centroids, weight="cosines")}
        return Phase(
            name,
            rounds,
            self.train,
            sends,
            receives=("centroids",),
            update=average_centroids,
        )

    def train(self, site: Site) -> Reply:
        """Train for one round, and send the weights and the centroids.

        Begin at the shared centroids, and at the site's own means where none is.
        """
        model, rows = site.global_model(), afresh(site)
        labels = site.ledger.label[rows]
        shared = site.received.get("centroids", like_centroids(site.received))["means"]
        start, new = shared.copy(), np.count_nonzero(shared, axis=1) == 0
        if new[labels].any():
            features = site.features(model, rows)
            means, _ = prototypes.local_prototypes(features, labels, site.classes)
            start[new] = means[new]
        guide = Guide(self, site, rows, start)
        enough = site.ledger.label[shareable(site, rows)]
        sendable = np.isin(np.arange(site.classes), enough)
        reply = trained(model, len(rows), site.fit(model, rows, labels, guide.loss))
        site.ledger.enter(rows, guide.used.cpu().numpy()[rows])

        own = guide.centroids.cpu().numpy() * sendable[:, None]
        lengths = np.linalg.norm(own, axis=1) * np.linalg.norm(shared, axis=1)
        cosines = np.where(
            new, sendable, (own * shared).sum(axis=1) / lengths.clip(1e-12)
        )
        reply.records["centroids"] = {"means": own, "cosines": cosines.clip(0)}
        return reply


class Guide:
    """One round's loss, which moves the centroids and notes the labels that it uses."""

    def __init__(self, method: RoFL, site: Site, rows: Array, centroids: Array) -> None:
        self.ours, ledger = method.options, site.ledger
        warm_up, _ = method.divided(self.ours.warm_up)
        self.pull = self.ours.centroid_weight * min((site.round + 1) / warm_up, 1)
        self.dropped = learning.robust.dropped_share(
            self.ours.forget_rate, site.round, site.settings.train.rounds
        )
        others = ledger.label.copy()
        if site.round >= warm_up:
            free = rows[~ledger.decided[rows]]
            others[free] = site.logits(site.global_model(), free).argmax(axis=1)
        self.others, self.used = site.tensor(others), site.tensor(ledger.label)
        self.decided = site.tensor(ledger.decided)
        self.centroids = site.tensor(centroids)

    def loss(self, batch: learning.training.Batch) -> Tensor:
        """Return the loss over the batch's lowest, which include a person's labels."""
        from torch.nn.functional import cross_entropy

        each = cross_entropy(batch.logits.detach(), batch.labels, reduction="none")
        kept = learning.robust.easiest(each * ~self.decided[batch.rows], self.dropped)
        rows, labels = batch.rows[kept], batch.labels[kept]
        logits, features = batch.logits[kept], batch.features[kept]
        trusted = rofl.centroids.nearest(self.centroids, features) == labels
        targets = labels.where(trusted, self.others[rows])
        gaps = (features - self.centroids[labels]).square().mean(dim=1)
        self.used[batch.rows] = NO_CLASS
        self.used[rows] = targets
        self.centroids = rofl.centroids.moved(self.centroids, features, labels)
        return (
            cross_entropy(logits, targets)
            + self.pull * (gaps * trusted).mean()
            + self.ours.entropy_weight * learning.losses.entropy(logits)
        )


def like_centroids(records: Records) -> Arrays:
    """The centroids, (classes, features), and their weights, (classes,)."""
    means = like_head(records)
    return {"means": means, "cosines": np.zeros(len(means), means.dtype)}


def average_centroids(records: Records, totals: Totals) -> Records:
    """Average the weights, and each site's centroid by its cosine to the shared one."""
    old = records.get("centroids", like_centroids(records))["means"]
    sums, weights = (totals.sums["centroids"][key] for key in ("means", "cosines"))
    known = weights[:, None] > 1e-3  # and not a secure sum's rounding
    means = np.where(known, sums / weights.clip(1e-3)[:, None], old).astype(old.dtype)
    return average_weights(records, totals) | {"centroids": {"means": means}}
