"""The linear head among a model's weights: (classes, features), and (classes,)."""

import numpy as np

from fedrnc.maths import Arrays

HEAD = ("head.weight", "head.bias")
NEVER = -1e4  # the bias of a class that must not be predicted


def grow_head(weights: Arrays, classes: int) -> Arrays:
    """Append a row of zeros for each new class.

    The head's weight becomes (`classes`, features), and its bias (`classes`,).
    """
    grown = dict(weights)
    for key in HEAD:
        old = weights[key]
        new = np.zeros((classes - len(old), *old.shape[1:]), old.dtype)
        grown[key] = np.concatenate([old, new])
    return grown
