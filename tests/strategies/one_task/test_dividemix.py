"""DivideMix, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch

from fedrnc.learning import semi_supervised
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.one_task import dividemix
from fedrnc.strategies.one_task.dividemix import DivideMix
from tests.by_hand import MIRROR, HandSite, leaning, spy_on_fit
from tests.strategies.one_task.helpers import FLIPPED, whole_batch


def test_each_of_dividemixs_networks_gets_the_others_split(monkeypatch):
    site = HandSite(leaning(5, 5.1, -5, -5.1), [1] * 4, MIRROR)
    site.received["peer"], got = FLIPPED, []
    monkeypatch.setattr(
        semi_supervised,
        "mix_matching",
        lambda trust, known, rng, mixup, peer, **_: got.append((trust, peer.argmax(1))),
    )
    spy_on_fit(site)
    sent = site.method(DivideMix).train(site).records
    for (trust, guesses), expected in zip(
        got, ([0, 0, 1, 1], [1, 1, 0, 0]), strict=True
    ):
        assert trust.tolist() == guesses.tolist() == expected
    np.testing.assert_equal(sent, {"weights": MIRROR, "peer": FLIPPED})
    joined = dividemix.join_heads(Server(sent, 0, site.rng, "cpu"))["classifier"]
    assert joined["head.weight"].tolist() == [[0.5, 0.5]] * 2


def test_a_guess_without_a_label_is_half_the_peers():
    site = HandSite(leaning(0, 0), [0, 0], MIRROR)
    loss = semi_supervised.mix_matching(
        torch.tensor([1.0, 0]),
        torch.tensor([True, True]),
        site.rng,
        0,
        torch.tensor([[0.0, 1], [0, 1]]),
        temperature=0.5,
        unlabelled_weight=10,
    )
    # The second target is (1/4, 3/4), which is sharpened to (0.1, 0.9).
    assert loss(whole_batch(site)).item() == pytest.approx(log(2) + 10 * 0.4**2)
