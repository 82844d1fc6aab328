"""MR, on cases worked by hand."""

import numpy as np
import pytest

from fedrnc.learning import models
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task import mr
from fedrnc.strategies.one_task.mr import MR
from tests.by_hand import MIRROR, HandSite, head, leaning, spy_on_fit
from tests.strategies.one_task.helpers import ZEROS


@pytest.mark.parametrize(
    ("counts", "last"), [([6, 2, 0, 9, 9], 2), ([6, 2, 0, 0, 0], 99), ([0] * 5, 99)]
)
def test_mr_cuts_where_the_losses_are_most_like_the_clean_ones(counts, last):
    records = {"reference": {"counts": np.pad([3, 1], (0, 98))}}
    totals = Totals({"losses": {"counts": np.pad(counts, (0, 95))}}, 0, [])
    assert mr.choose_cut_off(records, totals)["cut-off"]["bin"] == last


def test_mr_sends_a_histogram_and_drops_what_is_over_the_cut_off():
    site = HandSite(leaning(-9, 0, 99), [0, 0, 0], ZEROS)
    site.received |= {"benchmark": MIRROR, "cut-off": {"bin": np.array(2)}}
    counts = mr.send_losses(site).records["losses"]["counts"]
    assert np.flatnonzero(counts).tolist() == [0, 2, 99] and counts.sum() == 3
    calls = spy_on_fit(site)
    site.method(MR).train(site)
    assert calls == [([0, 1], [0, 0], 0)]


def test_mrs_own_model_is_checked_on_images_that_it_did_not_learn():
    clean = np.eye(100, dtype="f4"), np.arange(100) % 2  # it can only memorise these
    site = HandSite([[0]], [0], head(np.zeros((2, 100))), {"train.lr": 20})
    server = Server(site.received, 0, site.rng, "cpu", clean=lambda share: clean)
    stored = site.method(MR).train_benchmark(server)
    assert [*stored] == ["benchmark", "reference"] and server.work == 20 * 77
    model = models.load_model(site.architecture, stored["benchmark"], "cpu")
    unlearned = np.sort(mr.bins_of(model, *clean))[77:]
    expected = np.bincount(unlearned, minlength=100)
    assert (
        stored["reference"]["counts"].tolist() == expected.tolist() != [23] + [0] * 99
    )
