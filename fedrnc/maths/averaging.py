"""Federated averaging, from a weighted sum."""

import numpy as np

from fedrnc.maths import Array, Arrays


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


def weighted_mean(current: Arrays, models: list[Arrays], weights: Array) -> Arrays:
    """Average models of `current`'s shapes by their `weights`, (models,)."""
    pairs = [*zip(models, weights.astype(np.float64), strict=True)]
    sums = {key: np.asarray(sum(m[key] * w for m, w in pairs)) for key in current}
    return mean_like(current, sums, weights.sum())


def within_share(sizes: Array, share: float) -> Array:
    """Scale down sizes, so that none exceeds `share` of their sum.

    Returns a factor on each size, (sites,).

    The largest are cut to one level. With too few sites for that, all count alike.
    """
    ordered = np.sort(sizes[sizes > 0])[::-1].astype(float)
    level = ordered[-1] if len(ordered) else 1
    for cut, size in enumerate(ordered):  # the first `cut` are at the level
        if share * cut < 1 and size * (1 - share * cut) <= share * ordered[cut:].sum():
            level = share * ordered[cut:].sum() / (1 - share * cut)
            break
    factors: Array = np.minimum(1, level / np.maximum(sizes, 1))
    return factors
