"""The means of classes and of clusters, as sums of centred features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrnc.maths import Array, Arrays
from fedrnc.maths.class_sums import one_hot
from fedrnc.maths.exemplars import normalize
from fedrnc.maths.verdicts import NO_CLASS

UNRELATED = 0.8  # the share of a feature's squared length that is its image's own
LEAST_SIGNAL = 0.3  # the share of a sum's squared length that is taken to be no chance
MIXED = 0.2  # the `mix` from which a cluster is of no one label
ITSELF = 2 / 3  # the share of a label's images from which a cluster is just that class
# Two clusters are one from these cosines of their means and of their labels,
SAME, SOME_LABELS = 0.8, 0.4
KIN, SAME_LABELS = 0.25, 0.8  # or from these, if both are mixed


def signal(squares: Array, chance: Array | float) -> Array:
    """The squared lengths of sums, less what `chance` alone would have given them.

    Otherwise a small or a noisy sum would seem unlike its own images.
    """
    lengths: Array = np.maximum(squares - chance, LEAST_SIGNAL * squares) + 1e-12
    return lengths


@dataclass(frozen=True)
class Means:
    """Sets of images across the federation. Each array has a row for each set."""

    sums: Array  # (sets, features)
    chance: Array  # the sum's squared length, if its images were unrelated
    sizes: Array

    def only(self, places: Array) -> Self:
        return type(self)(*(array[places] for array in vars(self).values()))

    def without(self, clusters: "Centres") -> "Means":
        """Take out of these classes what the clusters have under their labels."""
        shares = clusters.labels / np.maximum(clusters.sizes, 1)[:, None]
        sizes = np.maximum(self.sizes - clusters.labels.sum(axis=0), 0)
        chance = self.chance * sizes / np.maximum(self.sizes, 1)
        return Means(self.sums - shares.T @ clusters.sums, chance, sizes)


@dataclass(frozen=True)
class Centres(Means):
    """Clusters.

    `usual` has the share of all images that are `labelled`, and the share of those
    whose label is their nearest class, as `right`.
    """

    labels: Array  # (clusters, classes): how many of its images have each
    names: Array  # the class that a person has made of it, or NO_CLASS

    @property
    def named(self) -> Array:
        mask: Array = self.names != NO_CLASS
        return mask

    @property
    def filed(self) -> Array:
        """The `labels`, but for each one's name."""
        counts: Array = self.labels * (1 - one_hot(self.names, self.labels.shape[1]))
        return counts

    def __add__(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    def mix(self, usual: Arrays) -> Array:
        """The share by which its commonest label falls short of a known class's."""
        labelled = np.maximum(self.labels.sum(axis=1), usual["labelled"] * self.sizes)
        expected = usual["right"] * labelled
        short = np.maximum(expected - self.labels.max(axis=1), 0)
        return np.asarray(short / (expected + 1))

    def is_a_class(self, counts: Array) -> Array:
        """Whether each has most images of a label, but its name, by their `counts`."""
        return np.asarray((self.filed > ITSELF * counts + 0.01).any(axis=1))

    def merged(self, usual: Arrays) -> tuple["Centres", Array]:
        """Join each cluster that has no name to a named or larger one that is like it.

        Also returns each one's new place.
        """
        lengths = np.sqrt(signal(np.square(self.sums).sum(axis=1), self.chance))
        cosines = self.sums @ self.sums.T / np.outer(lengths, lengths)
        bare = np.maximum(self.sizes - self.labels.sum(axis=1), 0)
        roots = normalize(np.sqrt(np.column_stack([self.filed, bare])))
        mixed = self.named | (self.mix(usual) > MIXED)
        shared = roots @ roots.T
        shared[:, self.named] = shared[:, self.named].clip(
            min=SAME_LABELS
        )  # any may be
        related = np.outer(mixed, mixed) & (shared > SAME_LABELS) & (cosines > KIN)
        alike = np.where(
            related | (shared > SOME_LABELS) & (cosines > SAME), cosines, 0
        )
        places, firsts = np.zeros(len(lengths), int), list[int]()
        for one in np.lexsort((-self.sizes.round(), ~self.named)):
            if not self.named[one] and alike[one, firsts].any():
                places[one] = alike[one, firsts].argmax()
            else:
                places[one] = len(firsts)
                firsts.append(one)
        joins = one_hot(places, len(firsts)).T
        sums = {key: joins @ a for key, a in vars(self).items() if key != "names"}
        return Centres(**sums, names=self.names[firsts]), places
