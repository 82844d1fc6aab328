"""FedDiv (Li et al., AAAI 2024): one loss mixture, fitted by all, filters each site."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

import numpy as np
import scipy

from fedrnc.learning.losses import imbalance
from fedrnc.learning.models import Classifier, weights_of
from fedrnc.learning.training import Loss, plain_loss
from fedrnc.maths import Array, Records
from fedrnc.maths.mixture import FORM, fit_mixture, is_low
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.interface.class_means import least_samples
from fedrnc.strategies.interface.method import Phase
from fedrnc.strategies.interface.sampling import in_turn
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.one_task.static import (
    Static,
    average_and_list,
    confident,
    global_view,
    losses_of,
)

NOISY_SITE = 0.1  # the flagged share above which a site counts as noisy
MEMORY = 0.2  # what the running mean prediction keeps of its old value


class FedDiv(Static):
    def phases(self) -> list[Phase]:
        rounds = self.settings.train.rounds
        warm_up = int(rounds * self.settings.feddiv.warm_up)
        filtered = replace(
            self.training("filtered", rounds - warm_up),
            step=lambda site: self.round(site, filtering=True),
            sends={"weights": lambda kept: kept["weights"], "filter": lambda _: FORM},
            combine=average_filters,
            receives=("filter",),
        )
        first = replace(filtered, name="warm-up", rounds=warm_up, choose=in_turn)
        return [replace(first, step=lambda site: self.round(site, False)), filtered]

    def loss(self, site: Site) -> Loss:
        weight = self.settings.feddiv.prior_weight
        if not weight:
            return plain_loss
        return lambda batch: plain_loss(batch) + weight * imbalance(batch.logits)

    def round(self, site: Site, filtering: bool) -> Reply:
        ledger, ours, model = site.ledger, self.settings.feddiv, site.global_model()
        ledger.restore()
        rows, shared = ledger.clean, site.received.get("filter")
        given = ledger.label[rows]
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

        local = scipy.special.log_softmax(site.logits(model, rows), axis=1)
        if len(rows):
            mean = MEMORY * bias_of(site) + (1 - MEMORY) * np.exp(local).mean(axis=0)
            site.stored["bias"] = {"mean": mean}
        enough = len(rows) >= least_samples(site)
        own = fit_mixture(losses_of(local, given), start=shared) if enough else None
        taken = [loss for loss in losses if loss is not None]
        summary = Summary(samples=len(rows), loss=fmean(taken)) if taken else Summary()
        return Reply(
            {"weights": weights_of(model), "filter": own or shared or FORM}, summary
        )

    def filter(self, site: Site, rows: Array) -> Array | None:
        """At a noisy site, relabel or set aside, and return the global predictions."""
        ledger, view = site.ledger, global_view(site, rows)
        flagged = ~is_low(site.received["filter"], losses_of(view, ledger.label[rows]))
        if flagged.sum() <= NOISY_SITE * len(rows):
            return None
        predicted: Array = view.argmax(axis=1)
        sure = flagged & confident(view, self.settings.feddiv.confidence)
        ledger.doubt(rows[flagged])
        ledger.correct(rows[sure], predicted[sure])
        return predicted

    def debiased(self, site: Site, model: Classifier, rows: Array) -> Array:
        lean = np.log(np.maximum(bias_of(site), 1e-12))
        logits: Array = site.logits(model, rows) - self.settings.feddiv.debias * lean
        return logits


def bias_of(site: Site) -> Array:
    """The running mean of the local model's predictions. It never leaves the site."""
    even = {"mean": np.full(site.classes, 1 / site.classes)}
    return site.stored.get("bias", even)["mean"]


def average_filters(kept: Records, replies: Iterable[Reply]) -> Records:
    """Average the latest mixture of every site so far, drawn now or not, by size."""
    filters, sizes = dict(kept.get("filters", {})), dict(kept.get("sizes", {}))
    records, rest = average_and_list(kept, replies)
    for reply in rest:
        mixture = reply.records["filter"]["mixture"]
        # A site that could fit none, and had been sent none, returns the bare form.
        if reply.summary.samples and not np.array_equal(mixture, FORM["mixture"]):
            filters[reply.site] = mixture
            sizes[reply.site] = np.array(reply.summary.samples)
    if not filters:
        return records
    sites = sorted(filters)
    mean = np.average([filters[s] for s in sites], 0, [sizes[s] for s in sites])
    return records | {"filters": filters, "sizes": sizes, "filter": {"mixture": mean}}
