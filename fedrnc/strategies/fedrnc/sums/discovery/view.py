"""How like a set of images each of a site's images is, as that site sees it.

A site takes out its camera's shift, and shrinks the directions in which its own images
vary most. Neither leaves the site, and neither is learned from another.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.maths.exemplars import normalize
from fedrnc.strategies.fedrnc.sums.discovery.centres import UNRELATED, Means, signal

MOST_DIRECTIONS, IMAGES_EACH = 64, 12
MOST_COMPARED = 2000  # images that are all held against each other
SEED, LARGEST_SEED = 5, 12


def shrinking(features: Array) -> Array:
    """The (directions, features) that `View` shrinks, for centred features."""
    some = features[:: len(features) // MOST_COMPARED + 1]
    count = min(MOST_DIRECTIONS, len(some) // IMAGES_EACH, some.shape[1] // 2)
    if not count:
        return some[:0]
    basis = np.random.default_rng(0).standard_normal((some.shape[1], count + 8), "f4")
    for _ in range(2):  # the randomised SVD of Halko et al. (2011)
        basis = np.linalg.qr(some.T @ (some @ basis))[0]
    _, lengths, turns = np.linalg.svd(some @ basis, full_matrices=False)
    variances = lengths[:count] ** 2 + 1e-12
    taken = 1 - np.sqrt(2 * variances[-1] / (variances + variances[-1]))
    directions: Array = np.sqrt(taken)[:, None] * turns[:count] @ basis.T
    return directions


@dataclass(frozen=True)
class View:
    """A site's images. No group counts towards its own likeness to a set."""

    features: Array  # (samples, features), centred
    groups: Array  # (samples,)
    directions: Array

    def _shrunk(self, rows: Array) -> Array:
        shrunk: Array = rows - rows @ self.directions.T @ self.directions
        return shrunk

    @cached_property
    def points(self) -> Array:
        return self._shrunk(self.features)

    def cosines(self, centres: Means, places: Array) -> Array:
        """(samples, sets): each image's cosine to each set's mean.

        `places`, (samples,), is the set whose sum has the image, or -1.
        """
        points, sums = self.points, self._shrunk(centres.sums.astype("f4"))
        squares = np.einsum("ij,ij->i", points, points) + 1e-12
        shrinkage = squares.sum() / (np.vdot(self.features, self.features) + 1e-12)
        chance = shrinkage * centres.chance
        cosines = points @ sums.T / np.sqrt(signal(np.square(sums).sum(1), chance))

        rows = np.flatnonzero(places >= 0)
        keys = self.groups[rows] * len(sums) + places[rows]
        _, kin, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        members = scipy.sparse.csr_array(
            (np.ones(len(rows), "f4"), (kin, rows)), (len(sizes), len(points))
        )
        rest = sums[places[rows]] - (members @ points)[kin]
        chance = chance[places[rows]] - UNRELATED * (members @ squares)[kin]
        lengths = np.sqrt(signal(np.square(rest).sum(axis=1), np.maximum(chance, 0)))
        others = centres.sizes[places[rows]] - sizes[kin] > 0.5
        cosines[rows, places[rows]] = others * (points[rows] * rest).sum(1) / lengths
        return np.asarray(cosines / np.sqrt(squares)[:, None], "f4")

    def seeds(
        self, rows: Array, known: Array, labels: Array, count: int
    ) -> list[Array]:
        """Choose small, distinct sets of `rows` that no class describes as well.

        `known` is each sample's cosine to its nearest class, and `labels` is (samples,
        classes), with no 1 for an unlabelled one. The seeds take turns: one has mixed
        labels, and the next is unlike the other images under its label.
        """
        if len(rows) > MOST_COMPARED:  # the strangest, and some of all the rest
            rows, half = rows[np.argsort(known[rows])], MOST_COMPARED // 2
            rows = np.append(rows[:half], rows[half :: len(rows) // half + 1])
        if len(rows) < SEED:
            return []
        known, labels = known[rows], labels[rows]
        alike, nearest = self._to_neighbourhoods(rows)
        same = labels[:, labels[nearest].sum(axis=1).argmax(axis=1)].T
        usual = (alike * same).sum(axis=1) / np.maximum(same.sum(axis=1), 1)
        apart = (alike - usual[:, None]) * same
        seeds, free = [], np.ones(len(rows), bool)
        for number in range(count):
            leads = apart if number % 2 else alike - known
            gains = np.maximum(leads, 0) ** 2 * free
            worth = gains.sum(axis=1)
            if number % 2:  # so that a large class does not get all seeds
                worth /= np.sqrt(same.sum(axis=1) + 1)
            else:
                worth -= (gains @ labels).max(axis=1)
            best = (worth * free[nearest].all(axis=1)).argmax()
            lead = np.where(free, leads[best], -np.inf)
            lead[nearest[best]] += 2
            members = np.argsort(-lead)[: min((lead > 0).sum(), LARGEST_SEED)]
            if len(members) < SEED:
                break
            seeds.append(rows[members])
            free[members], known = False, np.maximum(known, alike[best] + 0.05)
        return seeds

    def _to_neighbourhoods(self, rows: Array) -> tuple[Array, Array]:
        """Each image's nearest few, and their mean's cosine to all, (rows, rows)."""
        points = normalize(self.points[rows])
        cosines = points @ points.T
        cosines[np.equal.outer(self.groups[rows], self.groups[rows])] = 0
        itself = 2 * np.eye(len(rows), dtype="f4")
        nearest = np.argpartition(-cosines - itself, SEED - 1)[:, :SEED]
        dots = sum(cosines[column] for column in nearest.T)
        squares = np.take_along_axis(dots, nearest, 1).sum(1, keepdims=True) + SEED
        alike = dots / np.sqrt(signal(squares, UNRELATED * SEED))
        return alike, nearest
