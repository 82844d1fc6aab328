"""What a model's class probabilities say about given labels."""

import numpy as np

from fedrnc.maths import Array

NO_CLASS = -1


def judge_labels(
    probabilities: Array, given: Array, doubted: Array
) -> tuple[Array, Array]:
    """Each sample's suggested class, and how suspect its given label is, from 0 to 1.

    A label that the model contradicts, or that was `doubted` before, gets NO_CLASS
    where no class has half of the probability.

    `probabilities` is (samples, classes). `given`, the mask `doubted` and both results
    are (samples,).
    """
    suggested = probabilities.argmax(axis=1)
    unsure = probabilities.max(axis=1) < 0.5
    suggested[unsure & (doubted | (suggested != given))] = NO_CLASS
    return suggested, 1 - probabilities[np.arange(len(given)), given]
