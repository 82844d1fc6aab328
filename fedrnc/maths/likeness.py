"""Which images are near-duplicates, and which are shots of one scene.

Both are judged from a sketch of each image, so they need no model. For near-duplicates,
its thumbnail is enough. A grouping is an integer array (samples,), in which the members
of a group share a number.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import scipy

from fedrnc.maths import Array, colours
from fedrnc.maths.framing import unpack
from fedrnc.maths.groups import joined
from fedrnc.maths.range_search import CHUNK, candidates

SIDE = 12  # of a sketch's thumbnail
THUMBNAIL, SKETCH = 3 * SIDE**2, 3 * SIDE**2 + colours.LEVELS**3
NEAR = 0.15  # two thumbnails' distance, over the lesser of their contrasts
LARGEST_SCENE = 20


def sketch(pixels: Array) -> Array:
    """Sketch uint8 (size, size, 3) as uint8 (SKETCH,): thumbnail, then histogram."""
    pixels = unpack(pixels)
    (tops, heights), (lefts, widths) = map(_cells, pixels.shape[:2])
    bands = [
        np.add.reduce(pixels[top : top + height], dtype=np.uint32)
        for top, height in zip(tops, heights.tolist(), strict=True)
    ]
    sums = np.add.reduceat(np.array(bands), lefts, axis=1)
    thumbnail = sums / (heights[:, None] * widths)[..., None]
    values: Array = np.rint(np.append(thumbnail, colours.histogram(pixels)))
    return values.astype(np.uint8)


@cache
def _cells(length: int) -> tuple[list[int], Array]:
    """Each cell's start and length. A side of under SIDE pixels gives some twice."""
    ends = np.linspace(0, length, SIDE + 1).astype(int)
    return ends[:-1].tolist(), np.diff(ends).clip(1)


def sketch_all(images: Array) -> Array:
    """Sketch uint8 (samples, size, size, 3) as (samples, SKETCH)."""
    return np.array([*map(sketch, images)], np.uint8).reshape(-1, SKETCH)


def near_groups(sketches: Array, known: Array | None = None) -> Array:
    """The grouping of near-duplicates among (samples, SKETCH).

    `known` is a grouping of those that were searched before, and has -1 for the others.
    """
    thumbnails, groups = sketches[:, :THUMBNAIL], np.arange(count := len(sketches))
    new = groups.copy()
    if known is not None:
        new, old = np.flatnonzero(known < 0), np.flatnonzero(known >= 0)
        first, group = np.unique(known[old], True, True)[1:]
        groups[old] = old[first][group]
    ours = thumbnails if len(new) == count else thumbnails[new]
    links, waiting = [np.zeros((2, 0), int)], 0
    for places, columns in candidates(ours, thumbnails, _reaches(ours)):
        rows = new[places]
        if np.ptp(groups[rows]) == 0:  # or a fixed camera's frames would all be paired
            columns = columns[groups[columns] != groups[rows[0]]]
        for i, j in _near(thumbnails, rows, thumbnails, columns):
            links.append(np.stack([groups[i], groups[j]])[:, groups[i] != groups[j]])
            if (waiting := waiting + links[-1].shape[1]) > count:
                groups, links, waiting = _linked(groups, links), links[:1], 0
    return _linked(groups, links)


def _linked(groups: Array, links: list[Array]) -> Array:
    i, j = np.hstack(links)
    if not len(i):
        return groups
    graph = scipy.sparse.coo_array((np.ones(len(i), bool), (i, j)), (len(groups),) * 2)
    parts: Array = scipy.sparse.csgraph.connected_components(graph, False)[1]
    return parts[groups].astype(int)


def also_in(test: Array, training: Array) -> Array:
    """Find the last training sketch that is near each test sketch, or -1: (test,)."""
    found = np.full(len(test), -1)
    for rows, columns in near_pairs(test, training):
        np.maximum.at(found, rows, columns)
    return found


def near_pairs(ours: Array, theirs: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of near-duplicates in two (samples, SKETCH), block by block."""
    ours, theirs = ours[:, :THUMBNAIL], theirs[:, :THUMBNAIL]
    for rows, columns in candidates(ours, theirs, _reaches(ours)):
        yield from _near(ours, rows, theirs, columns)


def _near(
    ours: Array, rows: Array, theirs: Array, columns: Array
) -> Iterator[tuple[Array, Array]]:
    """Measure each of these rows of `ours` against each of those of `theirs`."""
    a, reach = ours[rows] - np.float32(128), _reaches(ours[rows])
    for start in range(0, len(columns), CHUNK):
        some = columns[start : start + CHUNK]
        b = theirs[some] - np.float32(128)  # whole numbers multiply exactly
        apart = np.einsum("ij,ij->i", b, b) - 2 * a @ b.T
        apart += np.einsum("ij,ij->i", a, a)[:, None]
        i, j = np.nonzero(apart <= reach[:, None] ** 2)
        close, places = np.unique(j, return_inverse=True)
        near = apart[i, j] <= _reaches(theirs[some[close]])[places] ** 2
        yield rows[i[near]], some[j[near]]


def _reaches(thumbnails: Array) -> Array:
    """How far from each thumbnail is near."""
    bands, contrast = np.tile(np.eye(3), (SIDE**2, 1)), np.empty(len(thumbnails))
    for start in range(0, len(thumbnails), CHUNK):
        values = thumbnails[start : start + CHUNK].astype(float)
        means = np.square(values @ bands).sum(axis=1) / SIDE**2
        spread = np.einsum("ij,ij->i", values, values) - means
        contrast[start : start + CHUNK] = np.sqrt(spread.clip(0) / THUMBNAIL)
    reaches: Array = np.sqrt(THUMBNAIL) * (NEAR * contrast + 0.5)
    return reaches


def with_scenes(groups: Array, sketches: Array, labels: Array) -> Array:
    """Join the groups that have one label and nearly the same colours."""
    return joined_as_scenes(
        groups, labels, lambda rows: colours.closest(sketches[rows, THUMBNAIL:])
    )


def joined_as_scenes(
    groups: Array, labels: Array, closest: Callable[[Array], Array]
) -> Array:
    """Join groups by the matches that are `closest` in a class's rows, the best first.

    A scene stays within half of its class, since the colours may be the class's own.
    """
    classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)[1:]
    most = np.minimum(LARGEST_SCENE, sizes // 2)[classes].tolist()

    def pairs() -> Iterator[tuple[int, int]]:
        for rows in np.split(np.argsort(classes, kind="stable"), sizes.cumsum())[:-1]:
            i, j = colours.pairs(closest(rows))
            yield from zip(rows[i].tolist(), rows[j].tolist(), strict=True)

    return joined(groups, pairs(), lambda i, _, size: size <= most[i])
