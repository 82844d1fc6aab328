"""Split a site's samples into folds, so that near-copies are always in the same one."""

import zlib
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.groups import joined

FOLDS = 5
SINGLES, PAIRS = ([*combinations(range(FOLDS), size)] for size in (1, 2))
NEIGHBOURS = 100  # and so about the most shots that a burst may have
NEAR = 0.3  # of the usual squared distance
BLOCK = 4096  # the most samples that are all compared with each other


def near_copies(features: Array, labels: Array, scenes: Array) -> tuple[Array, Array]:
    """Group the images whose features all but coincide, alone and with their `scenes`.

    A scene is a loose guess that may hold much of a class. So it decides only which
    images share a fold, and near-copies alone share a vote. A group stays within half
    of its class, since a small class unlike all others would pass for one burst.
    """
    rows, halves = np.arange(len(features)), np.bincount(labels)[labels] / 2
    pairs = [(i, j) for _, i, j in sorted(_near_pairs(features, labels, rows))]

    def fits(i: int, j: int, size: int) -> bool:
        within = size <= max(halves[i], halves[j])
        return within or np.array_equal(features[i], features[j])

    scenes = np.unique(scenes, return_inverse=True)[1]
    return joined(rows, pairs, fits), joined(scenes, pairs, fits)


def _near_pairs(
    features: Array, labels: Array, rows: Array
) -> Iterator[tuple[float, int, int]]:
    """The squared distance and the rows of each pair of near-copies among `rows`.

    They are far closer than an image's neighbours, and than most pairs under a label.
    """
    if len(rows) < 2:
        return
    points = features[rows] - features[rows].mean(axis=0)
    if len(rows) > BLOCK:  # few near-copies lie on both sides of a cut along the spread
        along = points @ points[np.square(points).sum(axis=1).argmax()]
        for half in np.array_split(rows[np.argsort(along, kind="stable")], 2):
            yield from _near_pairs(features, labels, half)
        return
    squares = np.square(points).sum(axis=1)
    apart = squares[:, None] + squares - 2 * points @ points.T
    last = min(NEIGHBOURS, len(rows) - 1)
    alike = apart[np.triu(np.equal.outer(labels[rows], labels[rows]), 1)]
    usual = np.quantile(alike, 0.25) if len(alike) else 0
    around = np.partition(apart, last, axis=1)[:, last].clip(max=usual)
    reach = NEAR * around + 1e-5 * squares
    for i, j in np.argwhere(np.triu(apart <= np.minimum.outer(reach, reach), 1)):
        yield apart[i, j], rows[i], rows[j]


def folds_of(
    groups: Array, features: Array, labels: Array, least: int, salt: bytes = b""
) -> Array:
    """Each sample's fold, from the content of its group and not from any order.

    A fold has no sample of a class or `least` of them, since its sum leaves the site.
    Another `salt` gives other folds, so that two fits cannot be compared fold by fold.
    """
    marks = np.full(len(groups), 2**32)
    own = (zlib.crc32(feature, zlib.crc32(salt)) for feature in features)
    np.minimum.at(marks, groups, np.array([*own], int))
    marks = marks[groups]
    while True:
        folds: Array = marks % FOLDS
        counts = np.zeros((labels.max(initial=0) + 1, FOLDS), int)
        np.add.at(counts, (labels, folds), 1)
        few = (counts > 0) & (counts < least) & (counts < counts.sum(1, keepdims=True))
        if not few.any():
            return folds
        for label in np.flatnonzero(few.any(axis=1)):
            ours = marks[labels == label]
            held, sizes = np.unique(ours % FOLDS, return_counts=True)
            if len(held) > 1:  # its smallest fold joins a group of the next smallest
                leaving, staying = (
                    ours[ours % FOLDS == f]
                    for f in held[sizes.argsort(kind="stable")[:2]]
                )
                marks[np.isin(marks, leaving)] = staying.min()


def held_out_logits(heads: Array, inputs: Array, folds: Array) -> Array:
    """(samples, classes): what the head that was fitted without its fold says of each.

    `heads` is (FOLDS, classes, inputs), and `inputs` is (samples, inputs).
    """
    logits = np.zeros((len(inputs), heads.shape[1]), np.float32)
    for fold, head in enumerate(heads):
        logits[folds == fold] = inputs[folds == fold] @ head.T
    return logits
