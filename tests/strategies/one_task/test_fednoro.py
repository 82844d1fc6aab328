"""FedNoRo, on cases worked by hand."""

from functools import partial
from math import e, exp, log

import numpy as np
import pytest
from scipy.special import expit

from fedrnc.protocol.messages import Reply
from fedrnc.strategies.one_task import fednoro
from fedrnc.strategies.one_task.fedelc import FedELC
from fedrnc.strategies.one_task.fednoro import FedNoRo
from tests.by_hand import MIRROR, HandSite, leaning, updated
from tests.strategies.one_task.helpers import ZEROS, bias_in, phase, reply


def test_fednoro_sends_its_mean_loss_under_each_label():
    site = HandSite(leaning(0, log(3)), [0, 0], MIRROR)
    sent = fednoro.send_losses(site).records["losses"]
    assert sent["means"] == pytest.approx([(log(2) + log(4)) / 2, 0])
    assert sent["present"].tolist() == [True, False]
    site.own_data = True  # two images are too few to speak of
    assert not fednoro.send_losses(site).records["losses"]["present"].any()


def test_fednoro_scales_each_class_and_tells_a_site_its_own_verdict():
    """Unscaled, the first class alone would split the sites, and `e` would be low."""
    losses = {
        "a": [100, 1, 1],
        "b": [200, 1, 1],
        "c": [100, 2, 2],
        "d": [200, 2, 2],
        "e": [0, 2, 2],
    }
    replies = [
        Reply(
            {"losses": {"means": np.float64(v), "present": np.array(v) > 0}}, site=site
        )
        for site, v in losses.items()
    ]
    records = updated(phase(FedNoRo, "split"), {}, replies)
    told = [phase(FedNoRo, "robust").addressed(records, site) for site in "abcdez"]
    assert told == [{"verdict": {"noisy": noisy}} for noisy in (0, 0, 1, 1, 1, 1)]


@pytest.mark.parametrize("kind", [FedNoRo, FedELC])
def test_a_noisy_site_counts_by_its_distance_to_the_nearest_clean_one(kind):
    noisy = {site: np.array(site in "cd") for site in "abcd"}
    replies = [reply("a", 0), reply("b", 1), reply("c", 2, 2), reply("d", 5)]
    combine, records = (
        partial(updated, phase(kind, "robust")),
        {"weights": ZEROS, "noisy": noisy},
    )
    shares = [1, 1, 2 * exp(-1 / 4), exp(-1)]
    expected = np.average([0, 1, 2, 5], weights=shares)
    assert bias_in(combine(records, replies)) == pytest.approx(expected)
    assert bias_in(combine(records, replies[2:])) == pytest.approx(3)  # none is clean


@pytest.mark.parametrize(
    ("noisy", "round", "part"),
    [(False, 4, 0), (True, 4, 0.8), (True, 2, 0.8 / e**1.25)],
)
def test_fednoro_adjusts_logits_and_a_noisy_site_distils(noisy, round, part):
    """With the counts 1 and 0, the prior halves the odds of class 1, from 4 to 2."""
    site = HandSite(leaning(log(4)), [0], MIRROR, {"train.rounds": 10})
    site.received["verdict"], site.round = {"noisy": np.array(noisy)}, round
    teacher = expit(-log(4) / 0.8)
    slope = 1 / 3 - (1 - part) - part * teacher
    assert bias_in(site.method(FedNoRo).train(site).records) == pytest.approx(-slope)
