"""Which images are near-duplicates, and which are shots of one scene.

Both are judged from a sketch of each image, so they need no model. A grouping is an
integer array (samples,), in which the members of a group share a number.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.maths.framing import unpack
from fedrnc.maths.groups import joined

SIDE, LEVELS = 12, 8  # of a sketch's thumbnail, and of each colour in its histogram
THUMBNAIL, SKETCH = 3 * SIDE**2, 3 * SIDE**2 + LEVELS**3
NEAR = 0.15  # two thumbnails' distance, over the lesser of their contrasts
SAME_COLOURS = 0.955  # two histograms' Bhattacharyya coefficient
COLOURFUL = 0.25  # the share of pixels below which a histogram tells too little
LARGEST_SCENE = 20
BLOCK = 256


def sketch(pixels: Array) -> Array:
    """Sketch uint8 (size, size, 3) as uint8 (SKETCH,): thumbnail, then histogram."""
    pixels = unpack(pixels)
    rows, columns = (np.linspace(0, n, SIDE + 1).astype(int) for n in pixels.shape[:2])
    sums = np.add.reduceat(pixels, rows[:-1], axis=0, dtype=np.float32)
    sums = np.add.reduceat(sums, columns[:-1], axis=1)
    # On a side of under SIDE pixels, `reduceat` takes some of them twice.
    counts = np.outer(np.diff(rows).clip(1), np.diff(columns).clip(1))
    thumbnail = sums / counts[..., None]
    colours = (pixels // (256 // LEVELS)).reshape(-1, 3) @ [LEVELS**2, LEVELS, 1]
    shares = np.bincount(colours, minlength=LEVELS**3) / len(colours)
    values: Array = np.rint(np.append(thumbnail, 255 * np.sqrt(shares)))
    return values.astype(np.uint8)


def sketch_all(images: Array) -> Array:
    """Sketch uint8 (samples, size, size, 3) as (samples, SKETCH)."""
    return np.array([*map(sketch, images)], np.uint8).reshape(-1, SKETCH)


def near_groups(sketches: Array) -> Array:
    """The grouping of near-duplicates among (samples, SKETCH)."""
    groups = np.arange(count := len(sketches))
    for i, j in near_pairs(sketches, sketches):
        if (apart := groups[i] != groups[j]).any():
            ends = groups[i[apart]], groups[j[apart]]
            graph = scipy.sparse.coo_array((np.ones(apart.sum()), ends), (count, count))
            groups = scipy.sparse.csgraph.connected_components(graph, False)[1][groups]
    return groups


def also_in(test: Array, training: Array) -> Array:
    """Find a training sketch that is near each test sketch, or -1: (test,)."""
    found = np.full(len(test), -1)
    for rows, columns in near_pairs(test, training):
        found[rows] = columns
    return found


def near_pairs(ours: Array, theirs: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of near-duplicates in two (samples, SKETCH), block by block."""
    (a, rows, light, reach), (b, columns, lights, reaches) = map(
        _sorted, (ours, theirs)
    )
    squares = np.einsum("ij,ij->i", b, b)
    for start in range(0, len(a), BLOCK):
        now = slice(start, start + BLOCK)
        # Thumbnails are at least as far apart as their brightnesses.
        ends = (light[now] - reach[now]).min(), (light[now] + reach[now]).max()
        near = slice(*np.searchsorted(lights, ends))
        apart = squares[near] - 2 * a[now] @ b[near].T
        apart += np.square(a[now]).sum(axis=1, keepdims=True)
        i, j = np.nonzero(apart <= np.minimum.outer(reach[now], reaches[near]) ** 2)
        yield rows[now][i], columns[near][j]


def _sorted(sketches: Array) -> tuple[Array, Array, Array, Array]:
    """Sort sketches by brightness.

    Returns the thumbnails, their rows, their brightness, and how far is near.
    """
    rows = np.argsort(sketches[:, :THUMBNAIL].sum(axis=1), kind="stable")
    values = sketches[rows, :THUMBNAIL].astype(np.float32) - 128
    scale = np.float32(np.sqrt(THUMBNAIL))
    contrast = values.reshape(-1, SIDE**2, 3).var(axis=1).mean(axis=1) ** 0.5
    return values, rows, scale * values.mean(axis=1), scale * (NEAR * contrast + 0.5)


def with_scenes(groups: Array, sketches: Array, labels: Array) -> Array:
    """Join the groups that have one label and nearly the same colours, closest first.

    A scene stays within half of its class, since the colours may be the class's own.
    """
    greys = np.arange(LEVELS) * (LEVELS**2 + LEVELS + 1)
    grey = np.square(sketches[:, THUMBNAIL + greys] / 255).sum(axis=1)
    pairs, most = [], np.zeros(len(labels), int)
    for label in np.unique(labels):
        ours = labels == label
        most[ours] = min(LARGEST_SCENE, np.count_nonzero(ours) // 2)
        rows = np.flatnonzero(ours & (grey <= 1 - COLOURFUL))
        alike = sorted(_same_colours(sketches[rows]), reverse=True)
        pairs += [(rows[i], rows[j]) for _, i, j in alike]
    return joined(groups, pairs, lambda i, _, size: size <= most[i])


def _same_colours(sketches: Array) -> Iterator[tuple[float, int, int]]:
    """How alike each sample is to its closest few, and both their rows."""
    roots = sketches[:, THUMBNAIL:].astype(np.float32)  # whole numbers multiply exactly
    for start in range(0, len(roots), BLOCK):
        alike = roots[start : start + BLOCK] @ roots.T / 255**2
        for i, row in enumerate(alike, start):
            close = np.flatnonzero(row >= SAME_COLOURS)
            for j in close[np.argsort(-row[close], kind="stable")[:5]]:
                yield row[j], i, j
