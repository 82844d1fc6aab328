"""What a model's margins alone say of how sure it may be.

`logits` is (samples, classes), and `votes` is (samples,).
"""

import numpy as np

from fedrnc.maths import Array

UNCLUSTERED, SURE = 8, 16  # log-odds: the first is what any split of one cloud may give
TINY = 1e-6


def least_sharpness(logits: Array, votes: Array) -> float:
    """Return the sharpness needed to be sure of tight clusters, or else next to 0.

    Labels cannot tell such classes with a tenth of them wrong from classes that overlap
    by a tenth. The gap between the clusters can, since an overlap would fill it.
    """
    ranked, best = np.sort(logits, axis=1), logits.argmax(axis=1)
    commonest = best == np.bincount(best, votes, minlength=1).argmax()
    margins, least = ranked[:, -1] - ranked[:, -2], np.inf
    for rows in (commonest, ~commonest):  # one cluster alone may be the site's camera
        if (count := votes[rows].sum()) < 1:
            return TINY
        mean = votes[rows] @ margins[rows] / count + TINY
        variance = votes[rows] @ np.square(margins[rows] - mean) / count
        # Between two Gaussians, the log-odds at a mean are 2 (mean / deviation)².
        odds = 2 * mean**2 / (variance + mean**2 / count) - UNCLUSTERED
        least = min(least, np.clip(odds, TINY**2, SURE) / mean)
    return float(least)
