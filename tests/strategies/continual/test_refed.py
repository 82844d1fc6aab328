"""Re-Fed, on cases worked by hand."""

from math import e, sqrt

import numpy as np
from pytest import approx

from fedrnc.strategies.continual.refed import ReFed
from tests.by_hand import HandSite, head

ZEROS = head([[0], [0]])


def test_refed_sums_each_samples_own_gradient_norms_over_the_steps():
    """With two classes a norm is sqrt(2) x error x sqrt(x^2 + 1)."""
    site = HandSite([[0], [0], [0]], [0, 0, 1], ZEROS, {"refed.steps": 3})
    # The first step moves the biases by 1/6 each. With lambda = 1/2, q is 1/2.
    after_one = 1 / (1 + e ** (-2 / 6))
    bias = 1 / 6 + (2 / 3 - after_one) - 0.5 * (1 / 6)
    after_two = 1 / (1 + e ** (-2 * bias))
    odd = sqrt(2) * (0.5 + after_one / 2 + after_two / 3)
    usual = sqrt(2) * (0.5 + (1 - after_one) / 2 + (1 - after_two) / 3)
    method = site.method(ReFed)
    assert method.importance(site, np.arange(3)) == approx([usual, usual, odd])
    assert method.remember(site, 1).tolist() == [2]  # as it would a wrong label
