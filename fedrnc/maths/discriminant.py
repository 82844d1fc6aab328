"""Linear discriminant analysis from sums. An input is a feature with a 1 appended."""

import numpy as np
import scipy

from fedrnc.maths import Array

SHRINKAGE = 3  # on the scatter within classes, in its mean variances


def discriminant(gram: Array, sums: Array) -> Array:
    """Fit a head, (classes, inputs), to which all classes are equally common.

    `gram` is that of all inputs, and `sums` are class sums of some of them. On average,
    a class's mean is ahead of its nearest rival by a logit of 1.
    """
    count, sizes = max(gram[-1, -1], 1e-9), np.maximum(sums[:, -1:], 0)
    centre = gram[-1, :-1] / count
    means = (sums[:, :-1] - sizes * centre) / (sizes + 1)
    between = (sizes * means).T @ means / max(sizes.sum(), 1e-9)
    within = gram[:-1, :-1] / count - np.outer(centre, centre) - between
    variances, axes = scipy.linalg.eigh(within)
    variances = np.maximum(variances, 0)  # which blur can make negative
    variances += SHRINKAGE * variances.mean() + 1e-6
    weights = means @ axes / variances @ axes.T
    at_means = means @ weights.T
    halves = at_means.diagonal() / 2
    leads = halves[:, None] + halves - at_means + np.diag(np.full(len(halves), np.inf))
    head = np.column_stack([weights, -halves - weights @ centre])
    scaled: Array = head / max(leads.min(axis=1).mean(), 1e-9)
    return scaled
