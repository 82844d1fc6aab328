"""The Gaussian mechanism: its noise, and what it costs.

Noise of σ times the most that one image can add has the *cost* 1 / σ². Costs add up
exactly, even if each is chosen after the last (Smith and Thakurta, 2022): together,
the releases are as private as one with the summed cost. dp-accounting relates the
cost of one release to ε and δ.
"""

import hashlib
import math
import os
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy

from fedrnc.maths import Array

ROUNDING = 1e-9  # of a budget: its parts need not add up to the last digit


@cache
def cost_of(epsilon: float, delta: float) -> float:
    """The total cost that a budget allows."""
    return math.exp(_root(lambda log: _delta(math.exp(log), epsilon) - delta, -40, 40))


def epsilon_of(cost: float, delta: float) -> float:
    """The least ε that holds, with this δ, after releases of this total cost."""
    if not cost or _delta(cost, 0) <= delta:
        return 0
    return _root(lambda epsilon: _delta(cost, epsilon) - delta, 0, 100 * (1 + cost))


def total_noise(sites: int, secure: bool) -> float:
    """Return the noise in a total over so many sites, in units of σ.

    Each adds all of σ, or in a secure sum so much that any n - 1 of them have it.
    """
    return math.sqrt(sites / max(sites - 1, 1) if secure else sites)


def secret_noise(shape: tuple[int, ...]) -> Array:
    """Standard normal values from the operating system's randomness, never a seed's."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> 12
    values: Array = scipy.special.ndtri((bits + 0.5) / 2**52)
    return values.reshape(shape)


def keyed_noise(key: bytes, shape: tuple[int, ...]) -> Array:
    """Nearly normal float32 values that the same key gives again, by SHAKE-128.

    They have 16 bits each, which is quick, and too coarse for a budget.
    """
    places = np.frombuffer(hashlib.shake_128(key).digest(2 * math.prod(shape)), "<u2")
    values: Array = _quantiles()[places]
    return values.reshape(shape)


@cache
def _quantiles() -> Array:
    return np.asarray(scipy.special.ndtri((np.arange(2**16) + 0.5) / 2**16), "f4")


def _delta(cost: float, epsilon: float) -> float:
    from dp_accounting.pld.privacy_loss_mechanism import GaussianPrivacyLoss

    return float(GaussianPrivacyLoss(cost**-0.5).get_delta_for_epsilon(epsilon))


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    return float(scipy.optimize.brentq(function, low, high))
