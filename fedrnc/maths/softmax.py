"""The softmax of many short rows."""

import numpy as np

from fedrnc.maths import Array


def softmax(logits: Array) -> Array:
    """Return the softmax over the last axis."""
    return softmax_and_partition(logits)[0]


def softmax_and_partition(logits: Array) -> tuple[Array, Array]:
    """Return the softmax over the last axis, and the logsumexp."""
    # NumPy's own `max` and `sum` are several times slower along short rows.
    most = np.take_along_axis(logits, logits.argmax(axis=-1)[..., None], axis=-1)
    shares = logits - most
    np.exp(shares, out=shares)
    totals = np.einsum("...i->...", shares)
    shares /= totals[..., None]
    return shares, most[..., 0] + np.log(totals)
