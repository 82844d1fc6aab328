"""Which samples a bounded buffer keeps."""

import numpy as np

from fedrnc.maths import Array, Rng


def balanced_choice(labels: Array, size: int, rng: Rng) -> Array:
    """Choose up to `size` rows at random, as evenly over the classes as they allow.

    Every class gives its first sample before any gives its second, so the quota that
    a small class leaves unused goes to the others.

    `labels` is (samples,). The result is (at most `size`,), in ascending order.
    """
    shuffled = rng.permutation(len(labels))
    grouped, turn = _turns(labels[shuffled])
    order = np.lexsort((rng.random(len(labels)), turn))
    return np.sort(shuffled[grouped[order[:size]]])


def first_of_each(labels: Array, size: int) -> Array:
    """Choose rows like `balanced_choice`, but each class's in the order they stand.

    `labels` is (samples,). The result is (at most `size`,), in ascending order.
    """
    grouped, turn = _turns(labels)
    return np.sort(grouped[np.argsort(turn, kind="stable")[:size]])


def _turns(labels: Array) -> tuple[Array, Array]:
    """The rows grouped by class, and each one's place within its class."""
    grouped = np.argsort(labels, kind="stable")
    ordered = labels[grouped]
    return grouped, np.arange(len(labels)) - np.searchsorted(ordered, ordered)


def herding(features: Array, count: int) -> Array:
    """Choose up to `count` rows, each bringing their mean closest to that of all.

    `features` is (samples, features). The result is (at most `count`,) of row numbers.
    """
    unit = normalize(features)
    chosen: list[int] = []
    wanted = np.zeros(unit.shape[1])
    mean = unit.mean(axis=0)
    for _ in range(min(count, len(unit))):
        wanted += mean  # what the next row would be, were the two means to be equal
        distance = np.square(unit - wanted).sum(axis=1)
        distance[chosen] = np.inf
        chosen.append(int(distance.argmin()))
        wanted -= unit[chosen[-1]]
    return np.array(chosen, dtype=int)


def normalize(vectors: Array) -> Array:
    """Scale the rows of (..., features) to length one. Rows of zeros stay so."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    unit: Array = vectors / np.maximum(lengths, 1e-12)
    return unit
