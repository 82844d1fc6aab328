"""Coordinates in which the samples of a class spread evenly, from sums alone.

A head is one (classes, features + 1) array here, whose last column is the bias. Class
sums have that shape too, with the counts in the last column.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrnc.maths import Array

LEAST_SHRINKAGE = 0.25  # even an exact covariance overrates its faintest directions
TOO_FEW = 0.8  # samples per feature, from which on the covariance counts for something


@dataclass(frozen=True)
class Whitening:
    """A feature x becomes (x - centre) @ basis."""

    centre: Array  # (features,)
    basis: Array  # (features, features)
    within: Array  # (features,): the variance about a class's mean that remains
    total: Array  # (features,): the variance about the centre

    @classmethod
    def of(cls, gram: Array, sums: Array) -> Self:
        """From the sum of all x xᵀ, (features, features), and the class sums."""
        counts, samples = sums[:, -1:], sums[:, -1].sum()
        means, centre = sums[:, :-1] / counts, sums[:, :-1].sum(axis=0) / samples
        between = (means - centre) * np.sqrt(counts / samples)
        values, vectors = np.linalg.eigh((gram - means.T @ sums[:, :-1]) / samples)
        # With one sample of each class, or with copies, there is no spread to measure.
        least = (
            1e-4 * np.square(between).sum(axis=0).mean() + 1e-7 * gram.max() / samples
        )
        values = np.maximum(values, 0) + least
        share = shrinkage(values, samples)
        shrunk = (1 - share) * values + share * values.mean()
        basis, within = vectors / np.sqrt(shrunk), values / shrunk
        return cls(
            centre, basis, within, within + np.square(between @ basis).sum(axis=0)
        )

    def of_sums(self, sums: Array) -> Array:
        """Class sums in these coordinates."""
        counts = sums[:, -1:]
        return np.hstack([(sums[:, :-1] - counts * self.centre) @ self.basis, counts])

    def undo(self, head: Array) -> Array:
        """The head that gives the same logits on the features as they are."""
        weight = head[:, :-1] @ self.basis.T
        return np.column_stack([weight, head[:, -1] - weight @ self.centre])

    def remoteness(self, features: Array, means: Array) -> Array:
        """(samples,): squared distances between two (samples, features), about 1."""
        squares: Array = np.square((features - means) @ self.basis).sum(axis=1)
        return squares / float(self.within.sum())


def shrinkage(values: Array, samples: float) -> float:
    """How far to move a covariance with these eigenvalues, (features,), to a sphere.

    This is the estimate of Chen et al. (2010), on top of a least amount. With few
    samples for their features, it is all the way: some direction would fit any
    labels, and wrong ones would pass for right.
    """
    squares, trace = np.square(values).sum(), values.sum()
    unevenness = (samples + 1) * (squares - trace**2 / len(values))
    estimate = (squares + trace**2) / max(unevenness, squares + trace**2)
    share = LEAST_SHRINKAGE + (1 - LEAST_SHRINKAGE) * estimate
    return float(np.clip(TOO_FEW * len(values) / samples, share, 1))


def discriminant(sums: Array) -> Array:
    """The head of linear discriminant analysis, from whitened class sums."""
    means = sums[:, :-1] / sums[:, -1:]
    return np.column_stack([means, -np.square(means).sum(axis=1) / 2])
