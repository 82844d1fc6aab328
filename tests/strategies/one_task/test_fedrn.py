"""FedRN, on cases worked by hand."""

from math import log

import numpy as np
import pytest

from fedrnc.strategies.one_task import fedrn
from fedrnc.strategies.one_task.fedrn import FedRN
from tests.by_hand import MIRROR, HandSite, leaning, spy_on_fit, updated
from tests.strategies.one_task.helpers import (
    FLIPPED,
    STILL,
    ZEROS,
    bias_in,
    phase,
    reply,
)


def test_fedrn_sends_the_latest_models_of_accurate_and_similar_sites():
    def sent(site, bias, accuracy, output):
        profile = {"accuracy": np.array(accuracy), "output": np.float32(output)}
        return reply(site, bias, profile=profile)

    picked, records = phase(FedRN, "picked"), {"weights": ZEROS}
    assert picked.addressed(records, "a") == {}
    first = [sent("a", 1, 0.5, [1, 0]), sent("b", 2, 0.1, [1, 0])]
    records |= updated(picked, records, first)
    later = [sent("b", 3, 0.9, [0, 1]), sent("c", 4, 0.8, [0.6, 0.8])]
    records |= updated(picked, records, [*later, sent("d", 5, 0.5, [0.8, 0.6])])
    assert bias_in(records) == 4
    for site, biases, scores in [
        ("a", [4, 3], [0.5, (0.75 + 0.6) / 2, 0.5]),
        ("new", [3, 4], [0.5, 0.5, 0.375]),
    ]:
        got = picked.addressed(records, site)
        assert got["neighbours"]["head.bias"][:, 0].tolist() == biases
        assert got["scores"]["values"] == pytest.approx(scores)
    got = phase(FedRN, "picked", {"federation.without": "c"}).addressed(records, "a")
    assert got["neighbours"]["head.bias"][:, 0].tolist() == [3, 5]


def test_fedrns_accuracy_is_over_all_of_a_sites_labels():
    site = HandSite(leaning(5, 5.1, -5, -5.1), [1] * 4, MIRROR, STILL)
    site.received |= {"neighbours": {}, "scores": {"values": np.ones(1)}}
    site.encode = lambda images: np.float32(leaning(log(3)))
    sent = site.method(FedRN).train(site)
    assert (sent.summary.samples, sent.records["profile"]["accuracy"]) == (2, 0.5)
    assert sent.records["profile"]["output"] == pytest.approx([0.25, 0.75])


def test_fedrn_tunes_neighbours_on_its_own_choice_and_averages_by_score():
    site = HandSite(leaning(5, 5.1, -5, -5.1), [1] * 4, ZEROS)
    site.stored["own"], calls = MIRROR, spy_on_fit(site)
    site.received["neighbours"] = {key: value[None] for key, value in FLIPPED.items()}
    site.received["scores"] = {"values": np.array([0.2, 0.6])}
    chances = fedrn.chances_with_neighbours(site, np.arange(4))
    assert chances == pytest.approx([0.25, 0.25, 0.75, 0.75])
    assert calls == [([0, 1], [1, 1], 0)]
