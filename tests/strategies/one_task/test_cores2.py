"""CORES², on cases worked by hand."""

from math import log

import pytest

from fedrnc.strategies.one_task.cores2 import Cores2
from tests.by_hand import MIRROR, HandSite, leaning
from tests.strategies.one_task.helpers import FLIPPED, bias_in


@pytest.mark.parametrize(("round", "kept"), [(4, 2), (6, 1)])
def test_cores2_sieves_after_its_warm_up_and_rewards_confidence(round, kept):
    site = HandSite(leaning(log(3), log(3)), [1, 0], MIRROR, {"cores2.warm-up": 5})
    site.round, beta = round, 2 * (round - 1) / 5
    sent = site.method(Cores2).train(site)
    slope = 0.25 - (kept - 1) / 2 - beta * (0.25 - 0.5)
    assert bias_in(sent.records) == pytest.approx(-slope / (1 + beta))
    assert sent.summary.samples == len(site.ledger.clean) == kept


def test_local_cores2_picks_by_a_private_model_that_stays():
    values = {"cores2.form": "local", "cores2.warm-up": 1}
    site = HandSite(leaning(log(3), log(3)), [1, 0], MIRROR, values)
    site.round, site.stored["private"] = 5, FLIPPED
    sent = site.method(Cores2).train(site)
    assert site.ledger.clean.tolist() == [1] and [*sent.records] == ["weights"]
    assert bias_in(sent.records) == pytest.approx(0.75)  # by plain cross-entropy
    assert site.stored["private"]["head.bias"][0] == pytest.approx((0.25 + 0.5) / 3)
