"""The head among a model's weights. Each of its arrays has one row for each class.

A linear head is `head.weight`, (classes, features), and `head.bias`, (classes,). Any
other has arrays of its own in place of the first, by whose names it is known.
"""

import hashlib

import numpy as np

from fedrnc.maths import Array, Arrays, Records

HEAD = ("head.weight", "head.bias")
ADAPTER = "adapter."  # starts the names of changes to a frozen backbone's last blocks
LESSON = "lesson"  # the record of how an adapter came about, at a site or the server
NEVER = -1e4  # the bias of a class that must not be predicted
Shapes = dict[str, tuple[int, ...]]


def head_of(weights: Arrays) -> Arrays:
    """The head's arrays, each (classes, ...)."""
    return {key: value for key, value in weights.items() if key.startswith("head.")}


def adapts(weights: Arrays) -> bool:
    """Whether a model has an adapter. Its feature then follows the frozen one."""
    return any(key.startswith(ADAPTER) for key in weights)


def lasting(records: Records) -> Records:
    """Return those of a method's records that outlast a fit."""
    return {name: record for name, record in records.items() if name == LESSON}


def with_head(weights: Arrays, head: Arrays) -> Arrays:
    """The same backbone under another head."""
    old = head_of(weights)
    return {key: value for key, value in weights.items() if key not in old} | head


def only_classes(weights: Arrays, classes: Array | slice) -> Arrays:
    """The same weights, with these rows of the head, (chosen classes,)."""
    return weights | {key: value[classes] for key, value in head_of(weights).items()}


def empty_head(shapes: Shapes) -> Arrays:
    """A head of no classes, whose arrays besides the bias have rows of these shapes."""
    rows = (shapes | {"bias": ()}).items()
    return {f"head.{name}": np.zeros((0, *shape), np.float32) for name, shape in rows}


def grow_head(weights: Arrays, classes: int) -> Arrays:
    """Append a row of zeros for each new class, so that there are `classes` rows."""
    grown = dict(weights)
    for key, old in head_of(weights).items():
        new = np.zeros((classes - len(old), *old.shape[1:]), old.dtype)
        grown[key] = np.concatenate([old, new])
    return grown


def taught(weights: Arrays) -> Array:
    """The classes whose rows of a linear head are no longer zeros: (such classes,)."""
    return np.flatnonzero(weights["head.weight"].any(axis=1))


def weights_sha256(weights: Arrays) -> str:
    """Hash the weights' names and bytes, in the order of the names."""
    digest = hashlib.sha256()
    for key, value in sorted(weights.items()):
        digest.update(key.encode())
        digest.update(value.tobytes())
    return digest.hexdigest()
