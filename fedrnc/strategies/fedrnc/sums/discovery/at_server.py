"""The server's half of each exchange. An empty record `centres` ends the search."""

import numpy as np

from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums.discovery.centres import (
    MIXED,
    UNRELATED,
    Centres,
    Means,
)
from fedrnc.strategies.interface.sums import Totals

MOST_CLUSTERS = 64
LEAST_CLUSTER, LEAST_CANDIDATE = 3, 8  # images
LEAST_GAIN = 0.03  # by which a cluster must beat all classes, to be none of them
LIKELY, CLEAR = 0.08, 0.2  # scores of a scattered candidate
FEW, MOST_SCATTERED = 3, 10  # only clear ones make more than a few candidates


def cleared() -> Records:
    """The records before a search and after it."""
    return {name: {} for name in ("known", "usual", "founded", "centres", "found")}


def begin(records: Records, totals: Totals) -> Records:
    """Centre the classes' sums, and note which classes people have made."""
    sums, told = totals.sums["labelled"]["sums"][0], totals.sums["naming"]
    counts = np.maximum(sums[:, -1], 0)
    if np.count_nonzero(counts > 0.5) < 2:
        return cleared()
    centre = sums[:, :-1].sum(axis=0) / counts.sum()
    square = max(told["squares"] / counts.sum() - centre @ centre, 0)
    known = Means(
        sums[:, :-1] - np.outer(counts, centre),
        UNRELATED * square * counts + told["noise"],
        counts,
    )
    usual = {
        "centre": centre,
        "sites": told["sites"],
        "size": np.median(counts[counts > 0.5]) * told["images"] / counts.sum(),
        "labelled": counts.sum() / max(told["images"], counts.sum()),
    }
    names = np.flatnonzero(2 * told["named"] > counts + 0.01)[: MOST_CLUSTERS // 2]
    return cleared() | {
        "known": _narrow(vars(known)),
        "usual": _narrow(usual),
        "founded": {"names": names},
    }


def plant(records: Records, totals: Totals) -> Records:
    """Make the first clusters: the classes that people have made, and the seeds."""
    known, names = Means(**records["known"]), records["founded"]["names"]
    labels = (names[:, None] == np.arange(len(known.sizes))) * known.sizes
    named = Centres(**vars(known.only(names)), labels=labels, names=names)
    right = totals.sums["members"]["right"] / known.sizes.sum()
    usual = records["usual"] | _narrow({"right": right})
    seeds = _centres(totals, np.full(len(totals.sums["clusters"]["sums"]), NO_CLASS))
    return _tidied(seeds + named, known, usual)


def refine(records: Records, totals: Totals) -> Records:
    """Move each cluster to its members' mean."""
    centres = _centres(totals, records["centres"]["names"])
    return _tidied(centres, Means(**records["known"]), records["usual"])


def conclude(records: Records, totals: Totals) -> Records:
    """Rank the candidates, and choose the clusters whose names hold."""
    counts, usual = totals.sums["members"], records["usual"]
    centres = _centres(totals, records["centres"]["names"])
    sizes = np.maximum(centres.sizes, 1)
    gains, mix = counts["gains"] / sizes, centres.mix(usual)
    apart = ~centres.is_a_class(records["known"]["sizes"]) & (gains > LEAST_GAIN)
    holds = apart & (counts["named"] > 0)
    eligible = apart & ~centres.named & (sizes > LEAST_CANDIDATE - 0.5)
    leads = eligible * counts["leads"] / (sizes + LEAST_CANDIDATE)
    scores = (mix > MIXED) * mix * leads
    scattered = _best(scores, CLEAR, MOST_SCATTERED)
    scattered = max(scattered, _best(scores, LIKELY, FEW), key=len)
    questions = _best((mix <= MIXED) * leads, 0, max(FEW - len(scattered), 0))
    ranks = np.full(len(sizes), -1)
    ranks[[*scattered, *questions]] = np.arange(len(scattered) + len(questions))
    found = {
        "ranks": ranks,
        "scattered": mix > MIXED,
        "sites": counts["sites"].astype("f4"),
        "names": np.where(holds, centres.names, NO_CLASS),
    }
    return {
        "centres": _narrow(vars(centres) | {"sizes": sizes}),
        "usual": usual | {"moves": np.arange(len(sizes))},
        "found": found,
    }


def _best(scores: Array, least: float, most: int) -> list[int]:
    order = np.argsort(-scores, kind="stable")[:most].tolist()
    return [place for place in order if scores[place] > least]


def _centres(totals: Totals, names: Array) -> Centres:
    counts = {key: np.maximum(a, 0) for key, a in totals.sums["members"].items()}
    sums = totals.sums["clusters"]["sums"]
    return Centres(sums, counts["chance"], counts["sizes"], counts["labels"], names)


def _tidied(centres: Centres, known: Means, usual: Arrays) -> Records:
    """Merge like clusters, and drop those that are tiny or are a known class."""
    alive = np.flatnonzero(centres.sizes > LEAST_CLUSTER - 0.5)
    if not len(alive):
        return {"centres": {}}
    merged, places = centres.only(alive).merged(usual)
    kept = np.flatnonzero(merged.named | ~merged.is_a_class(known.sizes))[
        :MOST_CLUSTERS
    ]
    moves = np.full(len(centres.sizes), -1)
    moves[alive] = np.where(np.isin(places, kept), np.searchsorted(kept, places), -1)
    return {
        "centres": _narrow(vars(merged.only(kept))) if len(kept) else {},
        "usual": usual | {"moves": moves},
    }


def _narrow(arrays: dict[str, Array | float]) -> Arrays:
    """Make all float32, as it is sent, but for the names."""
    return {k: np.asarray(a, int if k == "names" else "f4") for k, a in arrays.items()}
