"""The records that every method's server has."""

import numpy as np

from fedrnc.maths import Array, Arrays, Records


def weights_in(records: Records) -> Arrays:
    """The global model's weights, each in the shape of its parameter or buffer.

    Among them are `head.weight`, (classes, features), and `head.bias`, (classes,).
    """
    return records["weights"]


def like_head(records: Records) -> Array:
    """Zeros of (classes, features), in the head's type."""
    return np.zeros_like(records["weights"]["head.weight"])


def final_weights(records: Records) -> Arrays:
    """The model that is scored and saved. A method's `classifier` replaces weights.

    The keys and shapes are those of the record `weights`.
    """
    return records["weights"] | records.get("classifier", {})
