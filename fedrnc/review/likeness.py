"""Which of a site's images look alike: by their features, or else by their sketches."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Lazy, blocks
from fedrnc.maths.clusters import clusters
from fedrnc.maths.exemplars import normalize
from fedrnc.review.verdicts import StoredSite

AT_HAND = 40_000  # examples whose vectors stay in memory


class Likeness:
    """Finds a site's images that look alike. `trusted` has each class's examples."""

    def __init__(self, site: StoredSite, trusted: Mapping[str, Sequence[int]]) -> None:
        features = site.state.by_row.get("features")
        if features is None:
            features = site.cache.sketches([sample.digest for sample in site.samples])
        width = site.state.header.width  # tokens for an adapter may follow
        self._vectors = Lazy(
            lambda rows: features[rows, :width].astype("f4", copy=False), len(features)
        )
        self._trusted = trusted
        self._gone = np.array([not sample.file for sample in site.samples], bool)
        classes = AT_HAND // max([1, *map(len, trusted.values())])
        self._points_of = lru_cache(classes)(lambda name: self._points(trusted[name]))

    def examples(self, row: int, label: str, count: int) -> list[int]:
        """The rows of the trusted images of a class that are most like this one."""
        if label not in self._trusted:
            return []
        order = np.argsort(-self._points_of(label) @ self._points([row])[0])
        rows = [self._trusted[label][place] for place in order[: count + 1]]
        return [other for other in rows if other != row][:count]

    def alike(self, rows: Sequence[int], count: int) -> list[int]:
        """The rows of all the site's images that are most like these, taken as one."""
        return next(self._nearest(self._points(rows).mean(axis=0)[None], count))

    def alike_each(self, rows: Sequence[int], count: int) -> Iterator[list[int]]:
        """As `alike`, for each of these rows by itself."""
        return self._nearest(self._points(rows), count)

    def clusters(self, rows: Sequence[int]) -> dict[int, int]:
        """A cluster's number for each of these rows, or -1 if it is in none."""
        found = clusters(self._points(rows)).tolist() if rows else []
        return dict(zip(rows, found, strict=True))

    def compressed(self, rows: Sequence[int], width: int) -> Array:
        """Unit vectors times 127, on their main axes: (rows, `width` at most), int8."""
        points = self._points(rows)
        some = points[:: len(points) // 1000 + 1]
        axes = np.linalg.svd(some, full_matrices=False)[2][:width]
        scaled: Array = np.rint(127 * normalize(points @ axes.T))
        return scaled.astype(np.int8)

    def _nearest(self, points: Array, count: int) -> Iterator[list[int]]:
        """Go through all vectors once, and keep each point's best so far."""
        best, rows = np.zeros((len(points), 0)), np.zeros((len(points), 0), int)
        for block in blocks(len(self._vectors)) if len(points) else ():
            here = np.flatnonzero(~self._gone[block])
            centred = self._vectors[block] - self._centre
            lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred)).clip(min=1e-12)
            best = np.hstack([best, -(points @ centred.T / lengths)[:, here]])
            rows = np.hstack([rows, np.tile(block.start + here, (len(points), 1))])
            if best.shape[1] > count:
                kept = np.argpartition(best, count)[:, :count]
                best, rows = (np.take_along_axis(a, kept, 1) for a in (best, rows))
        yield from np.take_along_axis(rows, np.lexsort((rows, best)), 1).tolist()

    @cached_property
    def _centre(self) -> Array:
        some = self._vectors[:: len(self._vectors) // 5000 + 1]
        centre: Array = some.sum(axis=0, dtype=np.float32) / max(len(some), 1)
        return centre

    def _points(self, rows: Sequence[int]) -> Array:
        return normalize(self._vectors[np.array(rows, int)] - self._centre)
