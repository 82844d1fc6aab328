"""S6, on cases worked by hand."""

from math import log

import numpy as np
from pytest import approx

from fedrnc.strategies.continual.s6 import S6
from tests.by_hand import HandSite, head


def test_s6_tunes_on_a_noisy_samples_guess_only_where_that_is_sure():
    """The errors are 1/2 for the clean sample, and 1/10 for the guess of 9/10."""
    site = HandSite(
        [[0], [2], [1]], [0, 1, 1], head([[log(3)], [0]]), {"s6.tune-lr": 1}
    )
    site.ledger.doubt(np.array([1, 2]))
    tuned = site.method(S6).tune(site, site.global_model()).records["classifier"]
    assert tuned["head.bias"][0] == approx((1 / 2 + 1 / 10) / 3)
    assert tuned["head.weight"][0] == approx(log(3) + 2 / 10 / 3)
