"""A test's figures with 95% intervals, when its samples come in groups.

Each interval is Wilson's, for as many independent samples as the groups are worth.
`groups` is (samples,), of numbers from 0.
"""

from typing import NamedTuple

import numpy as np
import scipy

from fedrnc.maths import Array

LEVEL = 0.975  # of each end
VOTES = 1  # in groups


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def share(hits: Array, groups: Array, weights: Array | None = None) -> Estimate | None:
    """Estimate the weighted mean of a mask, (samples,). Without samples it is None."""
    if not len(hits):
        return None
    weights = np.ones(len(hits)) if weights is None else weights
    value, weights = float(np.average(hits, weights=weights)), weights / weights.sum()
    least, most = _worth(np.bincount(groups, weights)), _worth(weights)
    return _estimate(value, weights * (hits - value), groups, least, most)


def auc(scores: Array, positive: Array, groups: Array) -> Estimate | None:
    """Estimate the area under the ROC curve, or None if one side has no sample.

    Its variance is DeLong's, summed by group (Obuchowski, 1997).
    """
    ours, others = scores[positive], scores[~positive]
    if not (len(ours) and len(others)):
        return None
    above, below = _placed(ours, others), 1 - _placed(others, ours)
    value, parts = float(above.mean()), np.zeros(len(scores))
    parts[positive] = (above - value) / len(ours)
    parts[~positive] = (below - value) / len(others)
    sides = groups[positive], groups[~positive]
    # No AUC varies more than a share of the smaller side (Birnbaum and Klose, 1957).
    least = min(_worth(np.bincount(side)) for side in sides)
    most = 3 * len(ours) * len(others) / len(scores)  # which random scores are worth
    return _estimate(value, parts, groups, least, most)


def threshold_for(scores: Array, sensitivity: float) -> float:
    """Find the highest threshold that this share of the scores, (positives,), reach."""
    reached = np.arange(1, len(scores) + 1) / len(scores) >= sensitivity
    return float(np.sort(scores)[::-1][reached.argmax()])


def rounded_down(threshold: float, scores: Array) -> float:
    """Shorten a threshold as far as no further score, (samples,), then reaches it."""
    floor = float(scores[scores < threshold].max(initial=0))
    # The same image may get a slightly other score on another machine.
    for start in (threshold * (1 - 1e-5), threshold):
        for digits in range(2, 46):
            short = float(f"{int(start * 10**digits)}e-{digits}")
            if max(floor, 0.9 * threshold) < short <= threshold:
                return short
    return threshold


def _placed(ours: Array, others: Array) -> Array:
    """The share of the others below each of ours, with half of the ties."""
    others = np.sort(others)
    ends = np.searchsorted(others, ours, "left"), np.searchsorted(others, ours, "right")
    shares: Array = np.add(*ends) / (2 * len(others))
    return shares


def _worth(weights: Array) -> float:
    """How many equal samples these weighted ones are worth (Kish)."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _estimate(
    value: float, parts: Array, groups: Array, least: float, most: float
) -> Estimate:
    """Make the interval from each sample's part in the error.

    The groups are worth from `least` to `most` samples. Few groups, or few that err,
    say little of how far they err together, so the worst case has some votes too.
    """
    squares, worth = np.square(np.bincount(groups, parts)), least
    if squares.sum() > 1e-18:
        seen = np.clip(value * (1 - value) / squares.sum(), least, max(least, most))
        worth = 1 / np.average([1 / seen, 1 / least], weights=[_worth(squares), VOTES])
    z = scipy.special.ndtri(LEVEL)
    reach = z * np.sqrt(value * (1 - value) / worth + (z / worth) ** 2 / 4)
    ends = (value + z**2 / worth / 2 + np.array([-reach, reach])) / (1 + z**2 / worth)
    return Estimate(value, float(ends[0].clip(0, value)), float(ends[1].clip(value, 1)))
