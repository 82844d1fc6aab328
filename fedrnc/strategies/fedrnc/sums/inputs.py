"""A site's features a block at a time, and their products with heads.

An input is a feature with a 1 appended. The products add that part themselves, which
spares a copy of the features.
"""

from typing import cast

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.blocks import Lazy, Rows, blocks, summed
from fedrnc.storage import Table
from fedrnc.strategies.interface.site import Site


def features_of(site: Site, rows: Array) -> Lazy:
    """Stand in for `site.inputs(rows)`, which need not fit in memory."""
    return Lazy(lambda places: site.inputs(rows[places]), len(rows))


def logits_of(features: Array, heads: Array) -> Array:
    """Turn (samples, features) and heads of (..., inputs) into (samples, ...)."""
    flat = heads.reshape(-1, heads.shape[-1])
    logits: Array = features @ flat[:, :-1].T
    logits += flat[:, -1]
    return logits.reshape(len(features), *heads.shape[:-1])


def sums_of(shares: Array, features: Array) -> Array:
    """Add up the inputs under `shares` of (samples, ...), as (..., inputs)."""
    flat = shares.reshape(len(shares), np.prod(shares.shape[1:]))
    sums = np.column_stack([flat.T @ features, flat.sum(axis=0)])
    return sums.reshape(*shares.shape[1:], -1)


def with_ones(features: Rows) -> Lazy:
    """Stand in for the inputs themselves."""
    ones = [(0, 0), (0, 1)]
    return Lazy(lambda at: np.pad(features[at], ones, constant_values=1), len(features))


def gram_of(inputs: Rows) -> Array:
    """Return the Gram matrix of (samples, inputs)."""

    def of(part: slice) -> Array:
        some = inputs[part]
        return np.asarray(some.T @ some)

    return summed(of, blocks(len(inputs))).astype("f4")


def shelved(values: Array) -> Array:
    """Have a step that does not index this stored array neither read nor write it."""
    return cast(Array, Table.of(values))
