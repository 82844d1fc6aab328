"""How like a set of images each of a site's images is, as that site sees it.

A site takes out its camera's shift, and shrinks the directions in which its own images
vary most. Neither leaves the site, and neither is learned from another.
"""

from dataclasses import dataclass

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Rows, blocks, picked, stacked, sums_by, whole_groups
from fedrnc.maths.exemplars import normalize
from fedrnc.strategies.fedrnc.sums.discovery.centres import UNRELATED, Means, signal

MOST_DIRECTIONS, IMAGES_EACH = 64, 12
MOST_COMPARED = 2000  # images that are all held against each other
SEED, LARGEST_SEED = 5, 12


def shrinking(features: Rows) -> Array:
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


def squared_lengths(features: Rows, directions: Array) -> Array:
    """(samples, 2): each centred feature's squared length, as it is and shrunk."""

    def of(part: slice) -> Array:
        both = (some := features[part]), _shrunk(some, directions)
        return np.column_stack([np.einsum("ij,ij->i", one, one) for one in both])

    return stacked(of, blocks(len(features)))


def _shrunk(rows: Array, directions: Array) -> Array:
    shrunk: Array = rows - rows @ directions.T @ directions
    return shrunk


@dataclass(frozen=True)
class View:
    """A site's images. No group counts towards its own likeness to a set.

    An image's *point* is its shrunk feature. A product with it is that of the feature
    with the other side, shrunk once more, so few points are ever made.
    """

    features: Rows  # (samples, features), centred
    groups: Array  # (samples,)
    directions: Array
    squares: Array  # their `squared_lengths`

    def points(self, rows: Array) -> Array:
        return _shrunk(self.features[rows], self.directions)

    def cosines(self, centres: Means, places: Array) -> Array:
        """(samples, sets): each image's cosine to each set's mean.

        `places`, (samples,), is the set whose sum has the image, or -1.
        """
        sums = _shrunk(centres.sums.astype("f4"), self.directions)
        squares, twice = self.squares[:, 1] + 1e-12, _shrunk(sums, self.directions)
        shrinkage = squares.sum() / (self.squares[:, 0].sum() + 1e-12)
        chance, whole = shrinkage * centres.chance, np.square(sums).sum(1, dtype="f8")
        cosines = stacked(
            lambda part: self.features[part] @ twice.T, blocks(len(places))
        )

        rows = np.flatnonzero(places >= 0)
        ours, own = places[rows], squares[rows]
        keys = self.groups[rows] * len(sums) + ours
        _, kin, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        # The product with the rest of its set, and the squared length of that rest.
        dots = cosines[rows, ours].astype("f8") - own
        rests = np.maximum(whole[ours] - 2 * dots - own, 0)
        several = np.flatnonzero(sizes[kin] > 1)
        for some in (several[block] for block in whole_groups(kin[several])):
            dots[some], rests[some] = self._to_rest(rows[some], kin[some], sums, places)
        rest_chance = chance[ours] - UNRELATED * np.bincount(kin, own)[kin]
        others = centres.sizes[ours] - sizes[kin] > 0.5
        cosines /= np.sqrt(signal(whole, chance)).astype("f4")
        cosines[rows, ours] = (
            others * dots / np.sqrt(signal(rests, rest_chance.clip(0)))
        )
        cosines /= np.sqrt(squares)[:, None]
        return cosines

    def _to_rest(
        self, rows: Array, kin: Array, sums: Array, places: Array
    ) -> tuple[Array, Array]:
        """Each point's product with its set less its `kin`, and that rest's square."""
        _, firsts, kin = np.unique(kin, return_index=True, return_inverse=True)
        features = picked(self.features, rows)
        own = _shrunk(sums_by(kin, len(firsts), features).astype("f4"), self.directions)
        rest = sums[places[rows[firsts]]] - own
        twice = _shrunk(rest, self.directions)
        dots = stacked(
            lambda part: np.einsum("ij,ij->i", features[part], twice[kin[part]]),
            blocks(len(rows)),
        )
        return dots, np.square(rest).sum(axis=1)[kin]

    def seeds(self, rows: Array, known: Array, labels: Rows, count: int) -> list[Array]:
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
        known, marks = known[rows], labels[rows]
        alike, nearest = self._to_neighbourhoods(rows)
        same = marks[:, marks[nearest].sum(axis=1).argmax(axis=1)].T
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
                worth -= (gains @ marks).max(axis=1)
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
        points = normalize(self.points(rows))
        cosines = points @ points.T
        cosines[np.equal.outer(self.groups[rows], self.groups[rows])] = 0
        itself = 2 * np.eye(len(rows), dtype="f4")
        nearest = np.argpartition(-cosines - itself, SEED - 1)[:, :SEED]
        dots = sum(cosines[column] for column in nearest.T)
        squares = np.take_along_axis(dots, nearest, 1).sum(1, keepdims=True) + SEED
        alike = dots / np.sqrt(signal(squares, UNRELATED * SEED))
        return alike, nearest
