"""Federated averaging, one reply at a time."""

from collections.abc import Iterable

import numpy as np

from fedrnc.maths import Arrays


def weighted_mean(updates: Iterable[tuple[Arrays, int]], current: Arrays) -> Arrays:
    """Average (arrays, weight) pairs into the shapes and types of `current`.

    Only the running sum is held. With no weight at all, `current` is returned.
    """
    sums = {key: np.zeros(value.shape) for key, value in current.items()}
    total = 0
    for arrays, weight in updates:
        total += weight
        for key in sums:
            sums[key] += arrays[key] * np.float64(weight)
    if total == 0:
        return current

    means = {}
    for key, like in current.items():
        mean = sums[key] / total
        rounded = mean if like.dtype.kind == "f" else np.rint(mean)
        means[key] = np.asarray(rounded, dtype=like.dtype)
    return means
