"""One factor on all logits that makes their probabilities fit the labels."""

import numpy as np
import scipy

from fedrnc.maths import Array

MOST_CHANGE = 0.4  # of its logarithm, in one step


def derivatives(
    logits: Array, offsets: Array, soft: Array, sharpness: float, samples: float
) -> Array:
    """(2,): the slope and curvature of the summed log-likelihood, by the factor.

    The model is softmax(sharpness * logits + offsets), of (samples, classes) and
    (classes,). A tenth of one of all `samples` is taken to be of any class, or labels
    that are all predicted would drive the factor up for ever.
    """
    probabilities = scipy.special.softmax(sharpness * logits + offsets, axis=1)
    centred = logits - (probabilities * logits).sum(axis=1, keepdims=True)
    targets = soft + (1 / logits.shape[1] - soft) / (10 * samples + 1)
    parts = targets * centred, probabilities * np.square(centred)
    return np.array([part.sum(dtype=np.float64) for part in parts])


def improved(sharpness: float, summed: Array) -> float:
    """One Newton step on the factor, from the `derivatives` of all samples, (2,)."""
    slope, curvature = summed
    change = slope / max(sharpness * curvature, 1e-9)
    return float(sharpness * np.exp(np.clip(change, -MOST_CHANGE, MOST_CHANGE)))
