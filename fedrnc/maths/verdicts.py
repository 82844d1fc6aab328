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


def rivals(probabilities: Array, given: Array, unsure: Array) -> Array:
    """The likeliest other class, where the model prefers it or a label is `unsure`.

    Elsewhere it is NO_CLASS. `probabilities` is (samples, classes), and the rest are
    (samples,).
    """
    others = probabilities.copy()
    others[np.arange(len(given)), given] = 0
    wanted = (unsure | (probabilities.argmax(axis=1) != given)) & others.any(axis=1)
    return np.where(wanted, others.argmax(axis=1), NO_CLASS)
