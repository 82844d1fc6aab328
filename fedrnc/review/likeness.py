"""Which of a site's images look alike: by their features, or else by their sketches."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.clusters import clusters
from fedrnc.maths.exemplars import normalize
from fedrnc.review.verdicts import StoredSite

CHUNK = 4096  # vectors that are copied at once


class Likeness:
    """Finds a site's images that look alike. `trusted` has each class's examples."""

    def __init__(self, site: StoredSite, trusted: Mapping[str, Sequence[int]]) -> None:
        features = site.state.by_row.get("features")
        if features is None:
            features = site.cache.sketches([sample.digest for sample in site.samples])
        features = features[:]
        self._vectors, self._trusted = features, trusted
        self._gone = np.array([not sample.file for sample in site.samples], bool)
        some = features[:: len(features) // 5000 + 1]
        self._centre = some.sum(axis=0, dtype=np.float32) / max(len(some), 1)
        self._points_of = lru_cache(100)(lambda name: self._points(trusted[name]))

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
        return dict(zip(rows, clusters(self._points(rows)).tolist(), strict=True))

    def compressed(self, rows: Sequence[int], width: int) -> Array:
        """Unit vectors times 127, on their main axes: (rows, `width` at most), int8."""
        points = self._points(rows)
        some = points[:: len(points) // 1000 + 1]
        axes = np.linalg.svd(some, full_matrices=False)[2][:width]
        scaled: Array = np.rint(127 * normalize(points @ axes.T))
        return scaled.astype(np.int8)

    def _nearest(self, points: Array, count: int) -> Iterator[list[int]]:
        for point, products in zip(points, points @ self._vectors.T, strict=True):
            cosines = (products - point @ self._centre) / self._lengths
            order = np.argsort(-cosines)
            yield order[~self._gone[order]][:count].tolist()

    @cached_property
    def _lengths(self) -> Array:
        parts = np.array_split(self._vectors, len(self._vectors) // CHUNK + 1)
        lengths = [np.linalg.norm(part - self._centre, axis=1) for part in parts]
        return np.concatenate(lengths).clip(min=1e-12)

    def _points(self, rows: Sequence[int]) -> Array:
        return normalize(self._vectors[[*rows]] - self._centre)
