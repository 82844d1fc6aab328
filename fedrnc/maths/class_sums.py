"""Prototypes as sums and counts, so that a site or a sample can be taken out again."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from fedrnc.maths import Array, Arrays

SHRINKAGE = 0.8  # of the covariance, towards a sphere
FAR = 1e12  # the distance to a class without a prototype
NEAR = 1e-6  # a floor, for copies of one image


@dataclass(frozen=True)
class ClassSums:
    """Holds each class's sum of features, and how many samples are in that sum."""

    sums: Array  # (classes, features)
    counts: Array  # (classes,)

    @classmethod
    def of(cls, features: Array, shares: Array) -> Self:
        """Add up `features`, (samples, features), by class.

        `shares` is (samples, classes): how much each sample counts for a class.
        """
        return cls(shares.T @ features, shares.sum(axis=0))

    @classmethod
    def read(cls, record: Arrays) -> Self:
        """Read a record of `means`, (classes, features), and `counts`, (classes,).

        A negative count is taken as zero.
        """
        counts = np.maximum(record["counts"], 0)
        return cls(record["means"] * counts[:, None], counts)

    def record(self) -> Arrays:
        """Write a record of `means`, (classes, features), and `counts`, (classes,)."""
        return {"means": self.means, "counts": self.counts}

    @property
    def means(self) -> Array:
        """The classes' means, (classes, features). A count below one counts as one."""
        means: Array = self.sums / np.maximum(self.counts, 1)[:, None]
        return means

    def grown(self, classes: int) -> "ClassSums":
        """Append empty classes, until the sums are (`classes`, features)."""
        more = (0, classes - len(self.counts))
        return ClassSums(np.pad(self.sums, (more, (0, 0))), np.pad(self.counts, more))

    def __add__(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(self.sums + other.sums, self.counts + other.counts)

    def __sub__(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(self.sums - other.sums, self.counts - other.counts)


def one_hot(labels: Array, classes: int) -> Array:
    """Turn `labels`, (samples,), into float32 (samples, classes)."""
    marks: Array = labels[:, None] == np.arange(classes)
    return marks.astype(np.float32)


def fair_distances(
    features: Array, labels: Array, shares: Array, others: ClassSums
) -> Array:
    """Squared distances to the means of `others` and these samples, by their shares.

    Each sample is left out of the means that it is measured against. The expected error
    of its label's mean is taken off, or a rare class would seem far from its own.

    `features` is (samples, features) and `labels` is (samples,). `shares` and the
    result are (samples, classes). A class without other samples is at FAR.
    """
    total = others + ClassSums.of(features, shares)
    sums, counts = total.sums, total.counts
    # |x - (S - s x) / (n - s)| = |n x - S| / (n - s)
    squares = (
        np.outer(np.square(features).sum(axis=1), counts**2)
        - 2 * counts * (features @ sums.T)
        + np.square(sums).sum(axis=1)
    )
    rest = np.maximum(counts - shares, NEAR)
    return np.where(
        rest < 0.5,
        FAR,
        np.maximum(squares / (rest * (rest + one_hot(labels, len(counts)))), NEAR),
    )


def distances_by_owner(
    features: Array, labels: Array, shares: Array, others: ClassSums, owners: Array
) -> Array:
    """As `fair_distances`, but all samples of one owner are left out together.

    `owners` is (samples,), with 0 for a sample that has none.
    """
    distances = fair_distances(features, labels, shares, others)
    total = others + ClassSums.of(features, shares)
    for owner in np.unique(owners[owners != 0]):
        rows = owners == owner
        rest = total - ClassSums.of(ours := features[rows], shares[rows])
        distances[rows] = fair_distances(ours, labels[rows], 0 * shares[rows], rest)
    return distances


def whitening(residuals: Array) -> tuple[Array, Array]:
    """A matrix that shrinks the directions in which samples of one class differ.

    Each sample has shrunk its own residual too, which would draw it to its label. Its
    `rebate` undoes that: for a whitened vector v, |v|^2 + (v . rebate)^2 is the squared
    length under a matrix that was fitted without this sample.

    `residuals` is (samples, features): each sample less its class's mean, or zeros. The
    matrix is (features, features), and multiplies features from the right. The rebates
    are (samples, features).
    """
    sphere = np.eye(residuals.shape[1], dtype=residuals.dtype)
    if (spread := np.square(residuals).sum() / len(sphere)) < NEAR:
        return sphere, np.zeros_like(residuals)
    scaled = residuals * np.sqrt((1 / SHRINKAGE - 1) / spread)
    matrix = scipy.linalg.solve_triangular(
        scipy.linalg.cholesky(scaled.T @ scaled + sphere), sphere
    )
    own = scaled @ matrix  # by the formula of Sherman and Morrison
    return matrix, own / np.sqrt(1 - np.square(own).sum(axis=1, keepdims=True))
