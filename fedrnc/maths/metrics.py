"""The measures of continual learning, in percent.

A history is a (tasks, classes) matrix of test accuracies, NaN where a class was not
yet visible or has no test image. A measure with nothing to average is None.
"""

from collections import Counter

import numpy as np

from fedrnc.maths import Array


def class_accuracy(predicted: Array, labels: Array, classes: int) -> Array:
    """Each class's accuracy; NaN for a class without samples.

    `predicted` and `labels` are (samples,), and the result is (classes,).
    """
    right = np.bincount(labels[predicted == labels], minlength=classes)
    with np.errstate(invalid="ignore"):
        return 100 * right / np.bincount(labels, minlength=classes)


def mean(values: Array) -> float | None:
    """The mean of the values that are not NaN, in an array of any shape."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def falls(history: Array) -> Array:
    """How far each class ended below its best earlier accuracy: (classes,)."""
    fallen: Array = np.fmax.reduce(history[:-1], axis=0, initial=np.nan) - history[-1]
    return fallen


def forgetting(history: Array) -> float | None:
    """The mean of the `falls`, over the classes of earlier tasks."""
    return mean(falls(history))


def plasticity(history: Array, earlier: Array | bool = False) -> float | None:
    """The accuracy on each task's new classes, averaged over the tasks."""
    return _mean_over_tasks(new_and_earlier(history, earlier)[0])


def stability(history: Array, earlier: Array | bool = False) -> float | None:
    """The accuracy on the classes from before each task, averaged over the tasks."""
    return _mean_over_tasks(new_and_earlier(history, earlier)[1])


def new_and_earlier(history: Array, earlier: Array | bool) -> tuple[Array, Array]:
    """Part a history in two. A class is earlier once it has a score, or if marked."""
    known = ~np.isnan(history)
    seen = earlier | (known.cumsum(axis=0) - known > 0)
    return np.where(seen, np.nan, history), np.where(seen, history, np.nan)


def _mean_over_tasks(history: Array) -> float | None:
    return mean(np.array([mean(row) for row in history], dtype=float))


def confusions(
    labels: Array, predicted: Array, most: int
) -> list[tuple[int, int, int]]:
    """The commonest misses in two (samples,): a label, a prediction and their count."""
    misses = Counter(zip(labels.tolist(), predicted.tolist(), strict=True))
    return [(a, b, count) for (a, b), count in misses.most_common() if a != b][:most]
