"""What a model's margins alone say of how sure it may be.

`logits` is (samples, classes), and `votes` is (samples,).
"""

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Rows, blocks, stacked

UNCLUSTERED, SURE = 8, 16  # log-odds: the first is what any split of one cloud may give
TINY = 1e-6


def leads(logits: Rows) -> tuple[Array, Array]:
    """Each sample's first class, and its lead over the second, if there is one."""
    classes = logits[:0].shape[1]

    def of(part: slice) -> Array:
        some = np.array(logits[part])
        rows, best = np.arange(len(some)), some.argmax(axis=1)
        first = some[rows, best]
        some[rows, best] = -np.inf if classes > 1 else first
        second = some[rows, some.argmax(axis=1)]  # which is quicker than `max`
        return np.column_stack([best.astype(some.dtype), first - second])

    best, margins = stacked(of, blocks(len(logits), classes)).T
    return best.astype(int), margins


def least_sharpness(logits: Rows, votes: Array) -> float:
    """Return the sharpness needed to be sure of tight clusters, or else next to 0.

    Labels cannot tell such classes with a tenth of them wrong from classes that overlap
    by a tenth. The gap between the clusters can, since an overlap would fill it.
    """
    best, margins = leads(logits)
    commonest = best == np.bincount(best, votes, minlength=1).argmax()
    least = np.inf
    for rows in (commonest, ~commonest):  # one cluster alone may be the site's camera
        if (count := votes[rows].sum()) < 1:
            return TINY
        mean = votes[rows] @ margins[rows] / count + TINY
        variance = votes[rows] @ np.square(margins[rows] - mean) / count
        # Between two Gaussians, the log-odds at a mean are 2 (mean / deviation)².
        odds = 2 * mean**2 / (variance + mean**2 / count) - UNCLUSTERED
        least = min(least, np.clip(odds, TINY**2, SURE) / mean)
    return float(least)
