"""Prototypes with their counts: what a site adds to the pool, and what others did."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.class_sums import ClassSums, one_hot
from fedrnc.maths.exemplars import normalize
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.class_means import least_samples
from fedrnc.strategies.interface.method import Phase
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site


def pooling(look: int) -> Phase:
    """All sites are asked: without a class's prototype, its corrections come undone."""
    step, sends = partial(_share, look=look), {"prototypes": _form}
    return Phase(f"prototypes-{look}", 1, step, sends, _pool, choose=everyone)


def moment(site: Site, look: int) -> int:
    """A number that rises with every look of the run."""
    return site.task * site.settings.fedrnc_plus.looks + look


def unit_features(site: Site, rows: Array) -> Array:
    return normalize(site.features(site.global_model(), rows))


def confirmed(site: Site, rows: Array) -> Array:
    """Prototypes rest on labels that people gave, never on our own corrections."""
    ledger = site.ledger
    theirs = ledger.decided[rows] | (ledger.label[rows] == ledger.given[rows])
    mask: Array = ledger.trusted[rows] & theirs
    return mask


def let_go(site: Site, rows: Array) -> None:
    """Keep the sums of samples that leave the buffers."""
    rows = rows[~site.ledger.decided[rows]]  # these may be held again
    site.stored["let-go"] = _own_sums(site, rows).record()


def pooled(site: Site) -> ClassSums:
    return _read(site, site.received, "prototypes")


def all_but_held(site: Site, look: int) -> ClassSums:
    """The pool without the samples that this site holds."""
    if site.heard and site.memo.get("shared") == moment(site, look):
        others = pooled(site) - _read(site, site.stored, "shared")
    else:  # it was away, or came too late
        others = pooled(site)
    return others + _read(site, site.stored, "let-go")


def _read(site: Site, records: Records, name: str) -> ClassSums:
    return ClassSums.read(records.get(name) or _form(site.received)).grown(site.classes)


def _own_sums(site: Site, rows: Array) -> ClassSums:
    rows = rows[confirmed(site, rows)]
    shares = one_hot(site.ledger.label[rows], site.classes)
    held = ClassSums.of(unit_features(site, rows), shares)
    return held + _read(site, site.stored, "let-go")


def _form(kept: Records) -> Arrays:
    head = kept["weights"]["head.weight"]
    return {"means": np.zeros_like(head), "counts": np.zeros(len(head), np.float32)}


def _share(site: Site, look: int) -> Reply:
    own = _own_sums(site, site.ledger.clean)
    enough = own.counts >= least_samples(site)
    record = ClassSums(own.sums * enough[:, None], own.counts * enough).record()
    site.stored["shared"], site.memo["shared"] = record, moment(site, look)
    return Reply({"prototypes": record})


def _pool(kept: Records, replies: Iterable[Reply]) -> Records:
    sent = (ClassSums.read(reply.records["prototypes"]) for reply in replies)
    return {"prototypes": sum(sent, ClassSums.read(_form(kept))).record()}
