"""Narrow down which points may lie within a small distance of which, and miss none.

Two points are at least as far apart as their shadows on a few axes. A k-d tree of
those shadows leaves few pairs for the caller to measure in full.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import scipy

from fedrnc.maths import Array

AXES = 6  # with more, the tree is slower than measuring the pairs that they rule out
BLOCK = 256  # rows that are answered together
CHUNK = 8192  # points that are in floats at once
CROWD = 500  # neighbours, beyond which one wide search is quicker than a block's own
SLACK = 0.1  # for rounding


def candidates(
    ours: Array, theirs: Array, reach: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of rows of `ours`, each with the rows of `theirs` worth measuring.

    Both are uint8 (points, values). Every pair within `reach`, (ours,), is in a block.
    """
    if not (len(ours) and len(theirs)):
        return
    some = theirs[:: len(theirs) // 500 + 1].astype(np.float32)
    centre = some.mean(axis=0)
    axes = np.linalg.svd(some - centre, full_matrices=False)[2][:AXES]
    points, others = (_shadows(values, centre, axes) for values in (ours, theirs))
    order = _tree(others).indices  # neighbours that lie together in memory are quicker
    tree = _tree(others[order])
    for rows in np.array_split(_tree(points).indices, -(-len(ours) // BLOCK)):
        found = _within(tree, points[rows], reach[rows] + SLACK)
        yield rows, order[found]


def _shadows(values: Array, centre: Array, axes: Array) -> Array:
    """Each point's place along the axes, and then its distance from their span."""
    shadows = np.empty((len(values), len(axes) + 1))
    for start in range(0, len(values), CHUNK):
        centred = values[start : start + CHUNK] - centre
        along = centred @ axes.T
        centred -= along @ axes
        rest = np.sqrt(np.einsum("ij,ij->i", centred, centred))
        shadows[start : start + CHUNK] = np.column_stack([along, rest])
    return shadows


def _tree(points: Array) -> "scipy.spatial.KDTree":
    return scipy.spatial.KDTree(points, leafsize=64, balanced_tree=False)


def _within(tree: "scipy.spatial.KDTree", points: Array, reach: Array) -> Array:
    counts = tree.query_ball_point(points[::32], reach[::32], return_length=True)
    if counts.max() > CROWD:
        middle = points.mean(axis=0, keepdims=True)
        reach = (np.linalg.norm(points - middle, axis=1) + reach).max(keepdims=True)
        points = middle
    found = tree.query_ball_point(points, reach, return_sorted=False)
    return np.unique(np.fromiter(chain.from_iterable(found), int))
