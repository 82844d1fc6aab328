"""ARFL, on cases worked by hand."""

from functools import partial
from math import e

import numpy as np
import pytest

from fedrnc.protocol.messages import Reply
from fedrnc.strategies.one_task import arfl
from fedrnc.strategies.one_task.arfl import ARFL
from fedrnc.strategies.one_task.fednoro import FedNoRo
from tests.by_hand import updated
from tests.strategies.one_task.helpers import ZEROS, bias_in, phase, reply


def test_arfls_shares_add_up_and_the_worst_is_zero():
    shares = arfl.shares_of(np.array([10.0, 10, 20]), np.array([9.0, 1, 2]), 40)
    assert shares == pytest.approx([0, 10 * 2 / 40, 20 * 1 / 40])  # η is 3


def test_arfl_ranks_a_rounds_sites_among_all_and_skips_a_round_of_zeros():
    combine, records = partial(updated, phase(ARFL, "train")), {"weights": ZEROS}
    records |= combine(records, [reply("a", 8, 10, 1), reply("b", 0, 10, 2)])
    assert bias_in(records) == 8 * 0.75  # η is 2.5
    records |= combine(records, [reply("c", 99, 10, 9), reply("d", 99, 0)])
    assert bias_in(records) == 6 and [*records["latest"]] == ["a", "b", "c"]


def test_wild_values_neither_stop_arfl_nor_overflow_fednoro():
    replies = [reply("a", 8, 10, -1e20), reply("b", 0, 10, 1)]
    assert bias_in(updated(phase(ARFL, "train"), {"weights": ZEROS}, replies)) == 6
    records = {"weights": ZEROS, "noisy": {"b": np.array(False)}}
    new = updated(phase(FedNoRo, "robust"), records, [reply("a", 1e30), reply("b", 0)])
    assert bias_in(new) == pytest.approx(1e30 / (1 + e))
    present = np.ones(1, bool)
    wild = [
        Reply({"losses": {"means": np.array([x]), "present": present}}, site=site)
        for site, x in (("a", 1e308), ("b", -1e308))
    ]
    assert updated(phase(FedNoRo, "split"), {}, wild) == {"noisy": {"a": 1, "b": 0}}
