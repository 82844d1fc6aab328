"""Which samples a bounded buffer keeps."""

import numpy as np

from fedrnc.maths import Array, Rng


def balanced_choice(labels: Array, size: int, rng: Rng) -> Array:
    """Choose up to `size` rows at random, as evenly over the classes as they allow.

    Every class gives its first sample before any gives its second, so the quota that
    a small class leaves unused goes to the others.
    """
    shuffled = rng.permutation(len(labels))
    grouped = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    order = np.lexsort((rng.random(len(labels)), turn))
    return np.sort(grouped[order[:size]])
