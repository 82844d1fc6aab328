"""Join groups of samples pair by pair, within a limit on their size."""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from fedrnc.maths import Array


def joined(
    groups: Array,
    pairs: Iterable[tuple[int, int]],
    fits: Callable[[int, int, int], bool],
) -> Array:
    """Join the groups of each pair of rows in turn, if `fits(row, row, joint size)`.

    `groups` and the result are (samples,), of numbers below the number of samples.
    """
    roots, sizes = [*range(len(groups))], np.bincount(groups).tolist()
    given = groups.tolist()

    def root(group: int) -> int:
        while roots[group] != group:
            group = roots[group]
        return group

    for i, j in pairs:
        small, large = root(given[i]), root(given[j])
        if sizes[small] > sizes[large]:
            small, large = large, small
        if small != large and fits(i, j, size := sizes[small] + sizes[large]):
            roots[small], sizes[large] = large, size
    return np.array([*map(root, given)], int)


def with_owners(groups: Array, owners: Array) -> Array:
    """Join the groups whose samples share an owner other than 0. All are (samples,)."""
    first: dict[int, int] = {}
    pairs = [(first.setdefault(o, i), i) for i, o in enumerate(owners.tolist()) if o]
    return joined(groups, pairs, lambda *_: True)


def common_groups(one: Array, other: Array) -> Array:
    """Join the samples that share a group in either grouping. All are (samples,)."""
    count, (a, b) = (
        len(one),
        (np.unique(g, return_inverse=True)[1] for g in (one, other)),
    )
    links = scipy.sparse.coo_array(
        (np.ones(count), (a, count + b)), (2 * count + 1,) * 2
    )
    groups: Array = scipy.sparse.csgraph.connected_components(links, False)[1][a]
    return groups.astype(int)
