"""What a model's class probabilities say about given labels."""

import numpy as np

from fedrnc.maths import Array

NO_CLASS = -1
LEAST_IMAGES = 6  # before a pattern in their labels counts as a habit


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


def mostly_doubted(doubt: Array, classes: int) -> bool:
    """Whether labels with these chances of being wrong, (samples,), are mostly wrong.

    With two classes, even random labels are right half of the time, so less is enough.
    """
    limit = min(0.5, 0.8 * (1 - 1 / max(classes, 2)))
    return len(doubt) >= LEAST_IMAGES and bool(doubt.mean() > limit)


def misfiled(given: Array, believed: Array, groups: Array) -> list[tuple[int, int]]:
    """Each class that lies mostly under one other label, with that label.

    All three are (samples,). The largest come first. One group of shots is no habit.
    """
    cells = np.column_stack([believed, given, groups])[believed != NO_CLASS]
    pairs, counts = np.unique(cells[:, :2], axis=0, return_counts=True)
    scenes = np.unique(np.unique(cells, axis=0)[:, :2], axis=0, return_counts=True)[1]
    most = 2 * counts > np.bincount(pairs[:, 0], counts)[pairs[:, 0]]
    often = (counts >= LEAST_IMAGES) & (scenes > 1)
    found = most & often & (pairs[:, 0] != pairs[:, 1])
    return [(a, b) for a, b in pairs[found][np.argsort(-counts[found])].tolist()]
