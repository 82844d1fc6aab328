"""Split a site's samples into folds, so that near-copies are always in the same one."""

import zlib
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Rows, blocks, each, stacked, sums_by
from fedrnc.maths.groups import joined

FOLDS = 5
SINGLES, PAIRS = ([*combinations(range(FOLDS), size)] for size in (1, 2))
NEIGHBOURS = 100  # and so about the most shots that a burst may have
NEAR = 0.3  # of the usual squared distance
BLOCK = 4096  # the most samples that are all compared with each other
HELD = 8 * BLOCK  # the most whose features are in memory at once


def near_copies(features: Rows, labels: Array, scenes: Array) -> tuple[Array, Array]:
    """Group the images whose features all but coincide, alone and with their `scenes`.

    A scene is a loose guess that may hold much of a class. So it decides only which
    images share a fold, and near-copies alone share a vote. A group stays within half
    of its class, since a small class unlike all others would pass for one burst.
    """
    rows, halves = np.arange(len(features)), np.bincount(labels)[labels] / 2
    found = zip(*_near_pairs(features, labels), strict=True)
    apart, firsts, seconds = map(np.concatenate, found)
    order = np.lexsort((seconds, firsts, apart))
    pairs = np.column_stack([firsts, seconds])[order]

    def fits(i: int, j: int, size: int) -> bool:
        within = size <= max(halves[i], halves[j])
        return within or np.array_equal(*features[np.array([i, j])])

    scenes = np.unique(scenes, return_inverse=True)[1]
    return joined(rows, pairs, fits), joined(scenes, pairs, fits)


def _near_pairs(features: Rows, labels: Array) -> Iterator[tuple[Array, Array, Array]]:
    """The squared distances and the two rows of the near-copies, in batches."""
    for rows in _cells(features, HELD):
        held = features[rows]
        for places in _cells(held, BLOCK):
            apart, i, j = _compared(held[places], labels[ours := rows[places]])
            yield apart, ours[i], ours[j]


def _cells(features: Rows, size: int) -> list[Array]:
    """Halve the rows along their spread, until no cell has more than `size`.

    Few near-copies lie on both sides of such a cut.
    """
    cells = [np.arange(len(features))]
    while max(map(len, cells)) > size:
        along, last, cells = _along_spread(features, cells), cells, []
        for rows in last:
            ordered = rows[np.argsort(along[rows], kind="stable")]
            cells += np.array_split(ordered, 2) if len(rows) > size else [rows]
    return cells


def _along_spread(features: Rows, cells: list[Array]) -> Array:
    """Where each sample lies on the line from its cell's mean to the farthest one.

    All cells share each pass, since rows are far quicker to read in their order.
    """
    parts, owners = blocks(len(features)), np.zeros(len(features), int)
    for number, rows in enumerate(cells):
        owners[rows] = number
    sizes = np.bincount(owners)[:, None]
    means = (sums_by(owners, len(cells), features) / sizes).astype("f4")

    def products(some: Array, part: slice, lines: Array) -> Array:
        return np.asarray((some @ lines.T)[np.arange(len(some)), owners[part]])

    def squares(part: slice) -> Array:  # but for the mean's own
        some = features[part]
        return np.asarray(
            np.einsum("ij,ij->i", some, some) - 2 * products(some, part, means)
        )

    far = stacked(squares, parts)
    lines = features[np.array([rows[far[rows].argmax()] for rows in cells])] - means
    return stacked(lambda part: products(features[part], part, lines), parts)


def _compared(features: Array, labels: Array) -> tuple[Array, Array, Array]:
    """The squared distance and the two places of each pair of near-copies.

    They are far closer than an image's neighbours, and than most pairs under a label.
    """
    if len(features) < 2:
        return np.zeros(0), np.zeros(0, int), np.zeros(0, int)
    points = features - features.mean(axis=0)
    squares, apart = np.einsum("ij,ij->i", points, points), points @ points.T
    apart *= -2
    apart += squares
    apart += squares[:, None]
    order = np.argsort(labels, kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    alike = np.concatenate(
        [apart[np.ix_(c, c)][~np.tri(len(c), dtype=bool)] for c in classes]
    )
    usual = np.quantile(alike, 0.25) if len(alike) else 0
    near = apart <= (NEAR * usual + 1e-5 * squares)[:, None]  # the most reach
    i, j = np.divmod(np.flatnonzero(near), len(points))
    i, j = i[i < j], j[i < j]
    last, some = min(NEIGHBOURS, len(points) - 1), np.union1d(i, j)
    reach = 1e-5 * squares
    reach[some] += NEAR * np.partition(apart[some], last)[:, last].clip(max=usual)
    near = apart[i, j] <= np.minimum(reach[i], reach[j])
    return apart[i, j][near], i[near], j[near]


def folds_of(
    groups: Array, features: Rows, labels: Array, least: int, salt: bytes = b""
) -> Array:
    """Each sample's fold, from the content of its group and not from any order.

    A fold has no sample of a class or `least` of them, since its sum leaves the site.
    Another `salt` gives other folds, so that two fits cannot be compared fold by fold.
    """
    marks = np.full(len(groups), 2**32)
    own = (zlib.crc32(feature.data, zlib.crc32(salt)) for feature in each(features))
    np.minimum.at(marks, groups, np.fromiter(own, int))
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


def blocks_by_fold(folds: Array) -> Iterator[tuple[int, Array]]:
    """Yield each fold with the places of its samples, a block at a time."""
    for fold in range(FOLDS):
        places = np.flatnonzero(folds == fold)
        yield from ((fold, places[part]) for part in blocks(len(places)))
