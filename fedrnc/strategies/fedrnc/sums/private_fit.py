"""How `fedrnc-sums` fits its head under a privacy budget.

An image's part in a record depends only on the image and on what the server has sent,
so no step needs an earlier one at that site. docs/privacy.md explains the steps.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.blocks import blocks, each
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.architecture import FEATURE_LENGTH
from fedrnc.strategies.fedrnc.sums.inputs import features_of
from fedrnc.strategies.fedrnc.sums.noisy_descent import (
    FIRST_RATE,
    Descent,
    census,
    posterior,
)
from fedrnc.strategies.fedrnc.sums.verdicts import ruled, standing, verdicts
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import like_head
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Sum, Totals

MOST_STEPS = 12  # each further one makes all of them noisier


@dataclass(frozen=True)
class PrivateFit:
    """A fit under a privacy budget, by noisy gradient descent.

    Each round has one record with a bound of 1, so that all get the same noise.
    """

    exchanges: int
    mend: bool
    confidence: float

    def phases(self) -> list[Phase]:
        counted = {"census": Sum(_census_like, bound=1)}
        return [
            Phase("census", 1, _send_census, counted, choose=everyone, update=_begin),
            Phase(
                "descent",
                rounds=min(max(self.exchanges - 2, 1), MOST_STEPS),
                step=self._send_gradient,
                sends={"clipped": Sum(_gradient_like, bound=1)},
                receives=("descent",),
                expects={"descent": _descent_like},
                choose=everyone,
                update=_descend,
            ),
        ]

    def _send_gradient(self, site: Site) -> Reply:
        ledger, rows = site.ledger, _rows(site)
        received = site.received["descent"].items()
        descent = Descent(**{key: value.astype(np.float64) for key, value in received})
        labels, sure = ledger.label[rows], ledger.decided[rows] | (not self.mend)
        record, standings = Arrays(), []
        for part in blocks(len(rows)):
            units = _units(site, rows[part])
            sums, soft = descent.gradient(units, labels[part], sure[part])
            record = _added(record, sums)
            standings.append(standing(soft, labels[part]))
        site.stored["fit"] = {"rate": descent.rate}
        site.work += len(rows)
        verdict, _ = ruled(np.concatenate(standings), labels, self.confidence)
        ledger.enter(rows, verdict)
        return Reply({"clipped": _single(record)}, Summary(samples=len(rows)))

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """Each sample's suggested class and its chance of a wrong label, (rows,)."""
        given = site.ledger.given[rows]
        rate = site.stored.get("fit", {}).get("rate", FIRST_RATE)
        soft = posterior(probabilities, given, rate)
        return verdicts(soft, given, self.confidence)


def _rows(site: Site) -> Array:
    """The samples that count, with the last verdicts undone. Copies count once."""
    ledger, rows = site.ledger, np.arange(len(site.ledger.given))
    ledger.correct(rows, ledger.given)
    rows = rows[ledger.trusted]  # all but those that a person has excluded
    marks = (hashlib.sha256(x.data).digest() for x in each(features_of(site, rows)))
    keys = marks, ledger.label[rows], ledger.decided[rows]
    distinct = dict(zip(zip(*keys, strict=True), rows, strict=True))
    return np.array(sorted(distinct.values()), int)


def _units(site: Site, rows: Array) -> Array:
    return site.inputs(rows).astype(np.float64) / FEATURE_LENGTH


def _send_census(site: Site) -> Reply:
    rows, record = _rows(site), Arrays()
    for some in (rows[part] for part in blocks(len(rows))):
        sums = census(_units(site, some), site.ledger.label[some], site.classes)
        record = _added(record, sums)
    return Reply({"census": _single(record)}, Summary(samples=len(rows)))


def _begin(records: Records, totals: Totals) -> Records:
    earlier = Descent(**records["descent"]) if "descent" in records else None
    return _entered(Descent.begun(totals.sums["census"], totals.noise, earlier))


def _descend(records: Records, totals: Totals) -> Records:
    descent = Descent(**records["descent"])
    return _entered(descent.stepped(totals.sums["clipped"], totals.noise))


def _entered(descent: Descent) -> Records:
    weight, bias = descent.plain()
    head = {"head.weight": weight / FEATURE_LENGTH, "head.bias": bias}
    return {"descent": vars(descent), "weights": _single(head)}


def _added(total: Arrays, more: Arrays) -> Arrays:
    return {key: total.get(key, 0) + value for key, value in more.items()}


def _single(record: Arrays) -> Arrays:
    return {key: value.astype(np.float32) for key, value in record.items()}


def _census_like(records: Records) -> Arrays:
    classes, features = like_head(records).shape
    return _single({"features": np.zeros(features), "counts": np.zeros(classes)})


def _descent_like(records: Records) -> Arrays:
    return vars(Descent.begun(_census_like(records), 1, None))


def _gradient_like(records: Records) -> Arrays:
    return _single({"gradient": records["descent"]["head"], "scalars": np.zeros(2)})
