"""Which of a site's images look alike: by their features, or else by their sketches."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.clusters import clusters
from fedrnc.maths.exemplars import normalize
from fedrnc.review.verdicts import Status, StoredSite

NEAREST = 3


class Likeness:
    """Finds a site's images that look alike.

    Each class is represented by its `most` least suspect trusted images.
    """

    def __init__(self, site: StoredSite, most: int) -> None:
        self.site, features = site, site.state.by_row.get("features")
        if features is None:
            features = site.cache.sketches([sample.digest for sample in site.samples])
        self._vectors = features
        some = features[:: len(features) // 5000 + 1]
        self._centre = some.mean(axis=0, dtype=np.float32) if len(some) else 0
        self._trusted: dict[str, list[int]] = defaultdict(list)
        buffered = site.state.ledger.buffered
        for verdict in reversed(site.verdicts()):
            visible = not site.samples[verdict.row].kept or buffered[verdict.row]
            if visible and verdict.status in (Status.OK, Status.DECIDED):
                self._trusted[verdict.suggested].append(verdict.row)
        self._trusted = {name: rows[:most] for name, rows in self._trusted.items()}
        self._points_of = lru_cache(100)(lambda name: self._points(self._trusted[name]))

    def nearest(self, row: int, label: str) -> list[str]:
        """The files of the trusted images of a class that are most like this one."""
        if label not in self._trusted:
            return []
        order = np.argsort(-self._points_of(label) @ self._points([row])[0])
        rows = [self._trusted[label][place] for place in order[: NEAREST + 1]]
        return [self.site.samples[other].file for other in rows if other != row][
            :NEAREST
        ]

    def clusters(self, rows: Sequence[int]) -> dict[int, int]:
        """A cluster's number for each of these rows, or -1 if it is in none."""
        return dict(zip(rows, clusters(self._points(rows)).tolist(), strict=True))

    def _points(self, rows: Sequence[int]) -> Array:
        return normalize(self._vectors[[*rows]] - self._centre)
