"""A 95% interval for balanced accuracy, when test images come in groups."""

import numpy as np

from fedrnc.maths import Array

Z = 1.96


def tally(
    labels: Array, right: Array, disputed: Array, groups: Array, classes: int
) -> Array:
    """Tally four (samples,) arrays as counts that add up over sites: (classes, 6).

    They are the samples that are right, all samples, and the misses whose label is
    `disputed`. Then come the sums of r², rn and n² over groups with r right of n.
    """
    cells, cell = np.unique(groups * classes + labels, return_inverse=True)
    r, n, d = (
        np.bincount(cell, weights, len(cells))
        for weights in (right, None, disputed & ~right)
    )
    columns = (r, n, d, r * r, r * n, n * n)
    return np.column_stack(
        [np.bincount(cells % classes, column, classes) for column in columns]
    ).astype(int)


def interval(counts: Array) -> tuple[float, float] | None:
    """Wilson's interval in percent, for as many images as the groups are worth.

    The upper end takes the disputed labels to be wrong, and the model to be right.
    """
    r, n, disputed, rr, rn, nn = counts[counts[:, 1] > 0].T.astype(float)
    if not len(n):
        return None
    mean, weights = np.mean(r / n), 1 / (n * len(n)) ** 2
    independent = 1 / (weights @ n)
    variance = weights @ (rr - 2 * mean * rn + mean**2 * nn)
    # With no miss to measure it by, a group counts as one image.
    worth = mean * (1 - mean) / variance if variance > 1e-12 else 1 / (weights @ nn)
    worth = min(max(worth, 1), independent)
    best = np.mean(np.minimum(r + disputed, n) / n)
    return _wilson(mean, worth, -Z), _wilson(best, worth, Z)


def _wilson(share: float, count: float, z: float) -> float:
    reach = z * np.sqrt(max(share * (1 - share), 0) / count + (z / count) ** 2 / 4)
    end = (share + z**2 / count / 2 + reach) / (1 + z**2 / count)
    return float(np.clip(100 * end, 0, 100))
