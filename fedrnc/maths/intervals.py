"""Balanced accuracy with a 95% interval, from a tally that adds up over sites.

A tally is (classes, COLUMNS). With r right of n images of a class in one group, its
columns are the sums of r, n, r², rn and n². Then comes the doubt about the labels: how
many more images are right if fewer labels are wrong, and if more are, and a variance.
"""

from typing import NamedTuple

import numpy as np
import scipy

from fedrnc.maths import Array

Z = 1.96
COLUMNS = 8
RIGHT, IMAGES, RR, RN, NN, FEWER, MORE, VARIANCE = range(COLUMNS)
SOME = 5  # images that make a class, though no label names it


class Estimate(NamedTuple):
    """A figure and its interval, in percent."""

    value: float
    low: float
    high: float


def tally(chances: Array, hits: Array, groups: Array) -> Array:
    """Tally samples whose true classes have these `chances`, with no doubt yet.

    `hits` is what a sample earns if it is of each class. Both are (samples, classes),
    and `groups` is (samples,).
    """
    names, places = np.unique(groups, return_inverse=True)
    cells = np.ones(len(places)), (places, np.arange(len(places)))
    members = scipy.sparse.coo_array(cells, (len(names), len(places)))
    r, n = members @ (chances * hits), members @ chances
    unknown = chances * (1 - chances)  # which the true classes would add to the squares
    found = np.zeros((chances.shape[1], COLUMNS))
    found[:, :FEWER] = np.transpose(
        [a.sum(axis=0) for a in (r, n, r * r, r * n, n * n)]
    )
    found[:, RR:FEWER] += np.transpose([(unknown * hits**p).sum(0) for p in (2, 1, 0)])
    return found


def scaled(counts: Array, weight: float) -> Array:
    """The tally as if each image counted only for `weight`."""
    powers = np.where(np.isin(range(COLUMNS), (RR, RN, NN, VARIANCE)), 2, 1)
    weighted: Array = counts * weight**powers
    return weighted


def present(counts: Array, labelled: Array) -> Array:
    """Mark the classes that a tally has images of, and not only wrong labels.

    `labelled` counts the images under each label. It and the result are (classes,).
    """
    images = counts[:, IMAGES]
    mask: Array = (images >= SOME) | ((labelled > 0) & (2 * images >= labelled))
    return mask


def accuracy(counts: Array) -> Estimate:
    """The mean accuracy over a tally's classes, all of which must have images.

    Its interval is Wilson's, for as many images as the groups are worth, widened by the
    doubt about the labels.
    """
    n, weights = counts[:, IMAGES], _weights(counts)
    mean = float(np.mean(np.clip(counts[:, RIGHT] / n, 0, 1)))
    variance = _variance(counts, mean)
    # With no miss to measure it by, a group counts as one image.
    worth = 1 / (weights**2 @ counts[:, NN] + 1e-12)
    if variance > 1e-12:
        worth = mean * (1 - mean) / variance
    low, high = wilson(mean, min(max(worth, 1), 1 / (weights**2 @ n)))
    found = _widened(counts, mean, mean - low / 100, high / 100 - mean)
    return found._replace(low=max(found.low, 0), high=min(found.high, 100))


def difference(counts: Array) -> Estimate:
    """The mean over classes of a tally whose hits are one model's less another's."""
    weights = _weights(counts)
    mean = float(np.clip(weights @ counts[:, RIGHT], -1, 1))
    # Two models that never differed may yet do so on one image in so many.
    reach = Z * np.sqrt(_variance(counts, mean) + 2 * np.mean(weights**2))
    found = _widened(counts, mean, reach, reach)
    return found._replace(low=max(found.low, -100), high=min(found.high, 100))


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval for a share of so many, in percent."""
    reach = Z * np.sqrt(max(share * (1 - share), 0) / count + (Z / count) ** 2 / 4)
    ends = (share + Z**2 / count / 2 + np.array([-reach, reach])) / (1 + Z**2 / count)
    low, high = np.clip(100 * ends, 0, 100).tolist()
    return low, high


def _weights(counts: Array) -> Array:
    weights: Array = 1 / (counts[:, IMAGES] * len(counts))
    return weights


def _variance(counts: Array, mean: float) -> float:
    squares = counts[:, RR:FEWER] @ [1, -2 * mean, mean**2]
    return max(float(_weights(counts) ** 2 @ squares), 0)


def _widened(counts: Array, mean: float, below: float, above: float) -> Estimate:
    weights = _weights(counts)
    shifts = weights @ counts[:, [FEWER, MORE]]
    chance = Z * np.sqrt(max(weights**2 @ counts[:, VARIANCE], 0))
    down = np.linalg.norm([below, chance, shifts.min(initial=0)])
    up = np.linalg.norm([above, chance, shifts.max(initial=0)])
    return Estimate(*np.round(100 * (mean + np.array([0, -down, up])), 9).tolist())
