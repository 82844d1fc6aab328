"""Compare two models on the same images, from counts that add up over sites."""

import math
from typing import NamedTuple

import numpy as np

from fedrnc.maths import Array

Z = 1.96
SLACK = 0.5  # points that count as no difference, however many images there are
GROSS = 10  # points, a loss that a few large groups of images do not excuse


def tally(labels: Array, new: Array, old: Array, groups: Array, classes: int) -> Array:
    """Tally where each model is right, from four (samples,) arrays: (classes, 4).

    The columns are the samples, those that only the `new` model has right, those that
    only the `old` one has, and the sum of the squares of each group's net gain.
    """
    cells, cell = np.unique(groups * classes + labels, return_inverse=True)
    samples, gained, lost = (
        np.bincount(cell, weights, len(cells))
        for weights in (None, new & ~old, old & ~new)
    )
    columns = (samples, gained, lost, (gained - lost) ** 2)
    return np.column_stack(
        [np.bincount(cells % classes, column, classes) for column in columns]
    ).astype(int)


class Difference(NamedTuple):
    """The new model's gain in balanced accuracy, and what chance allows, in points."""

    gain: float
    margin: float
    images: int

    @property
    def worse(self) -> bool:
        return self.gain < -self.margin

    @property
    def better(self) -> bool:
        return self.gain > self.margin


def difference(counts: Array) -> Difference | None:
    """Judge a sum of tallies by McNemar's test over groups. None if it has no image."""
    if not (measured := _measured(counts)):
        return None
    gain, images, (by_groups, by_images, _) = measured
    return Difference(gain, SLACK + min(by_groups, max(by_images, GROSS)), images)


def interval(counts: Array) -> Difference | None:
    """The same with a 95% interval as its margin, however large the groups are.

    Two models that never differed may yet do so on one image in so many.
    """
    if not (measured := _measured(counts)):
        return None
    gain, images, (by_groups, _, unseen) = measured
    return Difference(gain, math.hypot(by_groups, unseen), images)


def _measured(counts: Array) -> tuple[float, int, list[float]] | None:
    """The gain, the images, and chance's reach: by groups, images, and two images."""
    samples, gained, lost, squares = counts[counts[:, 0] > 0].T.astype(float)
    if not len(samples):
        return None
    weights = 100 / (samples * len(samples))
    spreads = np.array(
        [squares, gained + lost, np.full(len(samples), 2 / len(samples))]
    )
    reaches = Z * np.sqrt(spreads.clip(min=0) @ weights**2)
    return float(weights @ (gained - lost)), int(samples.sum()), reaches.tolist()
