"""Federated averaging, from a weighted sum."""

import numpy as np

from fedrnc.maths import Arrays


def mean_like(current: Arrays, sums: Arrays, weight: float) -> Arrays:
    """Divide the sums by their total weight, into the shapes and types of `current`.

    With no weight at all, `current` is returned.

    Each array of `sums` has the shape of the same key's in `current`.
    """
    if weight == 0:
        return current
    means = {}
    for key, like in current.items():
        mean = sums[key] / weight
        rounded = mean if like.dtype.kind == "f" else np.rint(mean)
        means[key] = np.asarray(rounded, dtype=like.dtype)
    return means
