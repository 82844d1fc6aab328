"""Which class a model answers with, given its probabilities."""

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS


def answers(probabilities: Array, thresholds: Array, unknown: Array) -> Array:
    """Choose each sample's class, or NO_CLASS: (samples,).

    `thresholds` is (classes,), with NaN for a class that has none. The answer is the
    likeliest class that reaches its threshold. Failing that, it is the likeliest that
    has none, unless the sample is in the mask `unknown`.
    """
    reached = probabilities.astype(np.float64) >= thresholds
    free = np.isnan(thresholds) & ~unknown[:, None]
    allowed = np.where(reached.any(axis=1, keepdims=True), reached, free)
    best = np.where(allowed, probabilities, -1).argmax(axis=1)
    return np.where(allowed.any(axis=1), best, NO_CLASS)
