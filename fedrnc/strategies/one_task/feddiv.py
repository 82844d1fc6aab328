"""FedDiv (Li et al., AAAI 2024): one loss mixture, fitted by all, filters each site."""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array, Records
from fedrnc.maths.mixture import NEUTRAL, fit_mixture, is_low
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.sections import Fraction, Rate, Weight
from fedrnc.strategies.interface.method import WEIGHTS, average_weights
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import in_turn
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task.base import (
    OneTask,
    afresh,
    confident,
    global_view,
    losses_of,
    view_of,
)
from fedrnc.strategies.shared.class_means import least_samples

NOISY_SITE = 0.1  # the flagged share above which a site counts as noisy
MEMORY = 0.2  # what the running mean prediction keeps of its old value


class FedDivOptions(Options):
    warm_up: Rate = 0.25
    """The share of the rounds before the filter acts."""
    confidence: Fraction = 0.75
    """The paper's ζ: the probability at which a flagged sample is relabelled."""
    debias: Weight = 0.5
    """Its ξ: how much of the mean prediction's log is taken off the local logits."""
    mixup: Weight = 1
    """MixUp's α; 0 turns it off."""
    prior_weight: Weight = 0
    """Its η: the weight of the term for balanced predictions; it has 1 when non-IID."""


class FedDiv(OneTask):
    """FedDiv: filters each site's labels by one mixture of losses, fitted by all.

    The server keeps each site's latest mixture, and sends down their average.
    """

    spec = Spec(
        name="feddiv",
        summary="One mixture of losses, fitted by all, filters each site.",
        options=FedDivOptions,
        sends={
            "filter": "the mean, spread and share of its low and of its high losses"
        },
        one_task=True,
        takes_denoiser=False,
    )
    options: FedDivOptions

    def phases(self) -> list[Phase]:
        """Warm up, and then train on filtered labels.

        In the warm-up, sites take turns and fit the filter, but do not use it.
        """
        rounds = self.settings.train.rounds
        warm_up = int(rounds * self.options.warm_up)
        filtered = replace(
            self.training("filtered", rounds - warm_up),
            sends={**WEIGHTS, "filter": lambda _: NEUTRAL},
            update=average_filters,
            receives=("filter",),
        )
        first = replace(filtered, name="warm-up", rounds=warm_up, choose=in_turn)
        return [first, filtered]

    def loss(self, site: Site) -> learning.training.Loss:
        """Add the term for balanced predictions, if `feddiv.prior-weight` is set."""
        weight = self.options.prior_weight
        if not weight:
            return learning.training.plain_loss
        return lambda batch: (
            learning.training.plain_loss(batch)
            + weight * learning.losses.imbalance(batch.logits)
        )

    def train(self, site: Site) -> Reply:
        """Filter the given labels afresh, train, and refit the site's mixture."""
        ledger, ours, model = site.ledger, self.options, site.global_model()
        rows, shared = afresh(site), site.received.get("filter")
        given = ledger.label[rows]
        filtering = site.phase != "warm-up"
        predicted = self.filter(site, rows) if filtering and shared else None
        losses = []
        for _ in range(self.settings.train.epochs):
            chosen = rows
            if predicted is not None:
                agreed = self.debiased(site, model, rows).argmax(axis=1) == predicted
                chosen = rows[ledger.trusted[rows] & agreed]
            labels = ledger.label[chosen]
            losses.append(
                site.fit(model, chosen, labels, self.loss(site), ours.mixup, epochs=1)
            )

        local = view_of(site, model, rows)
        if len(rows):
            mean = MEMORY * bias_of(site) + (1 - MEMORY) * np.exp(local).mean(axis=0)
            site.stored["bias"] = {"mean": mean}
        enough = len(rows) >= least_samples(site)
        own = fit_mixture(losses_of(local, given), start=shared) if enough else None
        taken = [loss for loss in losses if loss is not None]
        summary = (
            Summary(samples=len(rows), loss=fmean(taken))
            if taken
            else Summary(samples=0)
        )
        return Reply(
            {
                "weights": learning.models.weights_of(model),
                "filter": own or shared or NEUTRAL,
            },
            summary,
        )

    def filter(self, site: Site, rows: Array) -> Array | None:
        """At a noisy site, relabel or set aside, and return the global predictions."""
        ledger, view = site.ledger, global_view(site, rows)
        flagged = ~is_low(site.received["filter"], losses_of(view, ledger.label[rows]))
        if flagged.sum() <= NOISY_SITE * len(rows):
            return None
        predicted: Array = view.argmax(axis=1)
        sure = flagged & confident(view, self.options.confidence)
        ledger.doubt(rows[flagged])
        ledger.correct(rows[sure], predicted[sure])
        return predicted

    def debiased(
        self, site: Site, model: learning.models.Classifier, rows: Array
    ) -> Array:
        """Return the local logits less the log mean prediction, (rows, classes)."""
        lean = np.log(np.maximum(bias_of(site), 1e-12))
        logits: Array = site.logits(model, rows) - self.options.debias * lean
        return logits


def bias_of(site: Site) -> Array:
    """The running mean of the local model's predictions. It never leaves the site."""
    even = {"mean": np.full(site.classes, 1 / site.classes)}
    return site.stored.get("bias", even)["mean"]


def average_filters(records: Records, totals: Totals) -> Records:
    """Average the latest mixture of every site so far, drawn now or not, by size."""
    filters, sizes = dict(records.get("filters", {})), dict(records.get("sizes", {}))
    update = average_weights(records, totals)
    for reply in totals.replies:
        mixture = reply.records["filter"]["mixture"]
        # A site that could fit none, and had been sent none, returns the neutral one.
        if reply.summary.samples and not np.array_equal(mixture, NEUTRAL["mixture"]):
            filters[reply.site] = mixture
            sizes[reply.site] = np.array(reply.summary.samples)
    if not filters:
        return update
    sites = sorted(filters)
    mean = np.average([filters[s] for s in sites], 0, [sizes[s] for s in sites])
    return update | {"filters": filters, "sizes": sizes, "filter": {"mixture": mean}}
