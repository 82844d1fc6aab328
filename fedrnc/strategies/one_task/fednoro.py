"""FedNoRo (Wu et al., IJCAI 2023): find the noisy sites once, and rein them in."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.averaging import weighted_mean
from fedrnc.maths.mixture import high_group
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Share
from fedrnc.strategies.interface.method import trained
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import weights_in
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task.base import (
    OneTask,
    at_all_sites,
    global_view,
    losses_of,
)
from fedrnc.strategies.shared.class_means import shareable

if TYPE_CHECKING:
    from torch import Tensor

TEMPERATURE = 0.8  # of the teacher
RAMP = 0.4  # the share of all rounds over which distillation comes in
SENDS = {"losses": "the mean loss of its images under each label"}


class FedNoRoOptions(Options):
    warm_up: Share = 0.1
    """The share of the rounds before the sites are split into clean and noisy."""
    distillation: Fraction = 0.8
    """The global model's final part in a noisy site's loss."""


class FedNoRo(OneTask):
    """FedNoRo: finds the noisy sites, has them distil, and weighs them down.

    A site is told its own verdict. One that sent no loss counts as noisy.
    """

    spec = Spec(
        name="fednoro",
        summary="Finds the noisy sites, has them distil, and weighs them down.",
        options=FedNoRoOptions,
        sends=SENDS,
        one_task=True,
        takes_denoiser=False,
    )

    def phases(self) -> list[Phase]:
        """Warm up, split the sites by their losses, and train them by their kind."""
        first, rest = self.divided(self.options.warm_up)
        split = at_all_sites("split", send_losses)
        robust = Phase(
            "robust",
            rest,
            self.train,
            {"weights": weights_in},
            update=average_by_distance,
            addressed=lambda records, site: {
                "verdict": {"noisy": is_noisy(records, site)}
            },
        )
        return [
            self.training("warm-up", first),
            replace(split, sends={"losses": like_losses}, update=split_sites),
            robust,
        ]

    def train(self, site: Site) -> Reply:
        """Train for one round, as a clean or as a noisy site.

        Every site adjusts its logits by how common its labels are.
        """
        if "verdict" in site.received and site.received["verdict"]["noisy"]:
            return self.train_noisy(site)
        return train_adjusted(site, learning.training.plain_loss)

    def train_noisy(self, site: Site) -> Reply:
        """Learn partly from the labels, and partly from the round's global model."""
        teacher = site.global_model().eval().requires_grad_(False)
        way = min(site.round / (RAMP * self.settings.train.rounds), 1)
        part: float = self.options.distillation * math.exp(-5 * (1 - way) ** 2)

        def loss(batch: learning.training.Batch) -> Tensor:
            targets = teacher(batch.inputs) / TEMPERATURE
            distilled = learning.losses.divergences(batch.logits, targets, 1).mean()
            return learning.training.plain_loss(batch).lerp(distilled, part)

        return train_adjusted(site, loss)


def train_adjusted(site: Site, loss: learning.training.Loss) -> Reply:
    """Train on all samples, with logit adjustment whatever the settings say."""
    model, rows = site.global_model(), site.ledger.clean
    mean = site.fit(model, rows, site.ledger.label[rows], loss, logit_adjust=True)
    return trained(model, len(rows), mean)


def like_losses(records: Records) -> Arrays:
    """Each label's mean loss, (classes,), and whether it is `present` at the site."""
    classes = len(records["weights"]["head.bias"])
    return {"means": np.zeros(classes), "present": np.zeros(classes, bool)}


def send_losses(site: Site) -> Reply:
    """Send the global model's mean loss under each label that has enough samples."""
    rows = shareable(site, site.ledger.clean)
    labels = site.ledger.label[rows]
    losses = losses_of(global_view(site, rows), labels)
    counts, sums = (np.bincount(labels, w, site.classes) for w in (None, losses))
    return Reply({"losses": {"means": sums / counts.clip(1), "present": counts > 0}})


def split_sites(records: Records, totals: Totals) -> Records:
    """Scale each class's losses from 0 to 1, where an absent class has 0, and split."""
    sent = {reply.site: reply.records["losses"] for reply in totals.replies}
    sent = {site: one for site, one in sent.items() if one["present"].any()}
    if not sent:
        return {"noisy": {}}
    means = np.array([one["means"].clip(0, 1e6) for one in sent.values()])
    present = np.array([one["present"] for one in sent.values()])
    above = np.where(present, means - means.min(axis=0, where=present, initial=1e6), 0)
    noisy = high_group(above / above.max(axis=0).clip(1e-12))
    return {"noisy": dict(zip(sent, map(np.array, noisy), strict=True))}


def is_noisy(records: Records, site: str) -> Array:
    """A site's verdict, as a boolean array of no axes."""
    return records.get("noisy", {}).get(site, np.array(True))


def average_by_distance(records: Records, totals: Totals) -> Records:
    """Average the sites' weights, with less weight on noisy sites.

    A noisy site counts for less, the farther it is from the round's clean ones.
    """
    replies = totals.replies
    models = [reply.records["weights"] for reply in replies]
    noisy = [bool(is_noisy(records, reply.site)) for reply in replies]
    clean = [model for model, bad in zip(models, noisy, strict=True) if not bad]
    gaps = np.zeros(len(models))
    for i in np.flatnonzero(noisy):
        gaps[i] = min((distance(models[i], other) for other in clean), default=0)
    sizes = np.array([reply.summary.samples for reply in replies])
    shares = sizes * np.exp(-gaps / gaps.max(initial=1e-12))
    return {"weights": weighted_mean(records["weights"], models, shares)}


def distance(first: Arrays, second: Arrays) -> float:
    """The sum of the layers' Euclidean distances. Counters of batches are no layers."""
    layers = (key for key, value in first.items() if value.dtype.kind == "f")
    gaps = (np.subtract(first[key], second[key], dtype=float) for key in layers)
    return float(sum(map(np.linalg.norm, gaps)))
