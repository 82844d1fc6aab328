"""Prototypes with their counts: what a site adds to the pool, and what others did."""

import math

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.class_sums import ClassSums, one_hot
from fedrnc.maths.exemplars import normalize
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.records import like_head
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import Sum, Totals
from fedrnc.strategies.shared.class_means import least_samples


def pooling(look: int, looks: int) -> Phase:
    """Make the phase in which one look pools the prototypes.

    All sites are asked: without a class's prototype, its corrections come undone.
    """
    # A sample adds a feature of length one to a sum, and one to a count.
    total = Sum(_template, weight="counts", bound=math.sqrt(2), dtype=np.float32)
    return Phase(
        f"prototypes-{look}",
        rounds=1,
        step=lambda site: _share(site, look_number(site, look, looks)),
        sends={"prototypes": total},
        choose=everyone,
        update=_pool,
    )


def look_number(site: Site, look: int, looks: int) -> int:
    """Number a look within the whole run, with `looks` in each task."""
    return site.task * looks + look


def unit_features(site: Site, rows: Array) -> Array:
    """Return the global model's features at length one, (rows, features)."""
    return normalize(site.features(site.global_model(), rows))


def confirmed(site: Site, rows: Array) -> Array:
    """Mark the trusted rows whose labels come from people.

    Prototypes rest on labels that people gave, never on our own corrections.
    """
    ledger = site.ledger
    theirs = ledger.decided[rows] | (ledger.label[rows] == ledger.given[rows])
    mask: Array = ledger.trusted[rows] & theirs
    return mask


def let_go(site: Site, rows: Array) -> None:
    """Keep the sums of samples that leave the buffers."""
    rows = rows[~site.ledger.decided[rows]]  # these may be held again
    site.stored["let-go"] = _own_sums(site, rows).record()


def pooled(site: Site) -> ClassSums:
    """What all sites added up at the last look."""
    return _read(site, site.received, "prototypes")


def all_but_held(site: Site, look: int) -> ClassSums:
    """The pool of the run's numbered look, without the samples that this site holds."""
    if site.heard and site.counters.get("shared") == look:
        others = pooled(site) - _read(site, site.stored, "shared")
    else:  # it was away, or came too late
        others = pooled(site)
    return others + _read(site, site.stored, "let-go")


def _read(site: Site, records: Records, name: str) -> ClassSums:
    return ClassSums.read(records.get(name) or _template(site.received)).grown(
        site.classes
    )


def _own_sums(site: Site, rows: Array) -> ClassSums:
    rows = rows[confirmed(site, rows)]
    shares = one_hot(site.ledger.label[rows], site.classes)
    held = ClassSums.of(unit_features(site, rows), shares)
    return held + _read(site, site.stored, "let-go")


def _template(records: Records) -> Arrays:
    means = like_head(records)
    return {"means": means, "counts": np.zeros(len(means), np.float32)}


def _share(site: Site, look: int) -> Reply:
    own = _own_sums(site, site.ledger.clean)
    enough = own.counts >= least_samples(site)
    record = ClassSums(own.sums * enough[:, None], own.counts * enough).record()
    site.stored["shared"], site.counters["shared"] = record, look
    return Reply({"prototypes": record})


def _pool(records: Records, totals: Totals) -> Records:
    total = totals.sums["prototypes"]
    return {"prototypes": ClassSums(total["means"], total["counts"]).record()}
