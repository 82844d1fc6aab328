"""Work through many samples a block at a time, so that no temporary array is large."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy

from fedrnc.maths import Array

FEATURES = 2048  # rows in a block of features
VALUES = 2**16  # in a block of (samples, classes): a few of them fit a core's cache
Index = slice | Array


class Rows(Protocol):
    """An array, or anything else that gives one for a slice or an array of rows."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Array: ...


@dataclass(frozen=True)
class Lazy:
    """Rows that are computed whenever they are asked for."""

    compute: Callable[[Index], Array]
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Index) -> Array:
        return self.compute(index)


def picked(source: Rows, rows: Array) -> Lazy:
    """Stand in for `source[rows]`."""
    return Lazy(lambda index: source[rows[index]], len(rows))


def blocks(count: int, classes: int | None = None) -> list[slice]:
    """Cut rows of features, or of so many `classes`, into one block or more."""
    size = FEATURES if classes is None else max(VALUES // max(classes, 1), 64)
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]


def summed(of: Callable[[slice], Array], parts: list[slice]) -> Array:
    """Add up what each block gives, in double precision."""
    total = np.array(of(parts[0]), "f8")
    for part in parts[1:]:
        total += of(part)
    return total


def mean_of(features: Rows) -> Array:
    """Return the mean of (samples, features), or zeros if there is no sample."""
    total = summed(lambda part: features[part].sum(axis=0), blocks(len(features)))
    return (total / max(len(features), 1)).astype("f4")


def stacked(of: Callable[[slice], Array], parts: list[slice]) -> Array:
    """Put end to end the rows that each of the `blocks` gives."""
    last = of(parts[-1])
    whole = np.empty((parts[-1].start + len(last), *last.shape[1:]), last.dtype)
    whole[parts[-1]] = last
    for part in parts[:-1]:
        whole[part] = of(part)
    return whole


def whole_groups(groups: Array, classes: int | None = None) -> list[Array]:
    """Cut the rows into blocks that split none of their `groups`, (samples,)."""
    order = np.argsort(groups, kind="stable")
    starts = [part.start for part in blocks(len(groups), classes)[1:]]
    cuts = np.searchsorted(groups[order], groups[order[starts]])
    return np.split(order, np.unique(cuts[cuts > 0]))


def sums_by(keys: Array, count: int, values: Rows) -> Array:
    """(count, columns): the rows' sum under each key. Those of -1 stay unread."""
    rows = np.flatnonzero(keys >= 0)

    def of(part: slice) -> Array:
        ours = keys[rows[part]]
        cells = np.ones(len(ours), "f4"), ours, np.arange(len(ours) + 1)
        members = scipy.sparse.csc_array(cells, (count, len(ours)))
        return np.asarray(members @ values[rows[part]])

    return summed(of, blocks(len(rows)))


def each(values: Rows) -> Iterator[Array]:
    """Yield the rows one by one, and read them a block at a time."""
    for part in blocks(len(values)):
        yield from values[part]
