"""Whole runs with secure sums: the same model, with sites and a server that fail."""

import json
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.protocol import wire
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.secure_sum.fixed_point import MASKED
from fedrnc.strategies.continual import fedavg
from tests import farm
from tests.faults import SECOND, at_step, failing, kind_of
from tests.grid import STATIC, DirectGrid, request_in, run
from tests.secure import SECURE, SHORT, assert_close


@pytest.mark.parametrize(
    "method", ["fedavg", "replay", "fedrnc", "fedrnc-plus", "fedrnc-sums"]
)
def test_it_gives_the_plain_runs_model_and_counts(tmp_path, frozen, method):
    values = frozen | {"method": method, "fedrnc-sums.exchanges": 5}
    plain, secure = run(tmp_path / "a", values), run(tmp_path / "b", values | SECURE)
    assert_close(tmp_path / "a", tmp_path / "b", 1e-3)
    for key in ("accuracy", "labels", "work"):
        assert secure[key] == plain[key]


@pytest.mark.parametrize("per_round", [None, 4])
def test_ten_sites_need_twice_the_exchanges_and_the_server_sees_only_noise(
    tmp_path, per_round
):
    values = {"method": "fedavg", "split.samples": 5, "federation.per-round": per_round}
    grids = DirectGrid.simulating(10), DirectGrid.simulating(10)
    plain = run(tmp_path / "a", values, grids[0])
    secure = run(tmp_path / "b", values | SECURE, grids[1])
    assert_close(tmp_path / "a", tmp_path / "b")
    assert len(grids[1].batches) <= 2 * len(grids[0].batches)
    assert secure["bytes_up"] < 2.1 * plain["bytes_up"]
    assert secure["bytes_down"] < 1.1 * plain["bytes_down"]
    for message, reply in zip(grids[1].sent, grids[1].received, strict=True):
        if request_in(message):
            assert [*json.loads(reply.content["header"]["json"])] == ["layout"]
            [(name, record)] = wire.read_records(reply.content).items()
            assert name == MASKED
            assert (np.abs(record["words"].view(np.int64)) > 2**20).all()


def test_own_sites_are_tested_together_and_announce_no_exact_size(tmp_path, frozen):
    results = []
    for name, values in (("a", {}), ("b", SECURE)):
        farm.first_task(sites := tmp_path / name / "sites", farm.patchwork)
        farm.add(sites / "north/1/blue", "blue", 40, 100, farm.patchwork)
        farm.add(sites / "south/1/Red ", "red", 40, 100, farm.patchwork)
        farm.add(sites / "south/1/Red ", "blue", 8, 200, farm.patchwork)
        values = values | frozen | {"method": "fedrnc-sums", "privacy.blur": False}
        results.append(farm.train(tmp_path / name, values))
    plain, secure = results
    for key in ("accuracy", "interval"):
        assert secure[key] == plain[key]
    assert secure["breakdown"] == plain["breakdown"] | {"sites": {}}
    together = sum(map(Counter, plain["doubts"].values()), Counter())
    assert +Counter(secure["doubts"]["(all)"]) == together != {}
    members = Checkpoint.load(tmp_path / "b/run").state.members
    assert [member.samples for member in members.values()] == [128, 128]


@pytest.mark.parametrize(
    "method", ["feddiv", "fedcorr", "glfc", "fednoro", "fedelc", "arfl", "fedrn"]
)
def test_a_method_that_needs_single_sites_is_refused_by_name(tmp_path, method):
    with pytest.raises(UserError, match=f"{method} needs single sites' records"):
        run(tmp_path, STATIC | SECURE | {"method": method})


@pytest.mark.parametrize(("sites", "confirming"), [(3, 0), (4, 3)])
def test_a_site_that_drops_out_is_left_out_as_in_a_plain_run(
    tmp_path, sites, confirming
):
    """Two of three are below the threshold, and begin a sum of their own."""
    run(tmp_path / "a", SHORT, failing([SECOND], at_step(2), sites))
    grid = failing([SECOND], at_step(2), sites)
    result = run(tmp_path / "b", SHORT | SECURE, grid)
    assert result["left_out"] == {"site-2": 1}
    assert [*map(kind_of, grid.sent)].count("confirm") == confirming
    assert_close(tmp_path / "a", tmp_path / "b")


def test_a_site_that_leaves_after_its_reply_still_counts(tmp_path):
    run(tmp_path / "a", SHORT, DirectGrid.simulating(4))
    grid = failing([SECOND], lambda message: kind_of(message) == "unmask", 4)
    assert run(tmp_path / "b", SHORT | SECURE, grid)["left_out"] == {}
    assert_close(tmp_path / "a", tmp_path / "b")


def test_a_fit_that_loses_a_site_is_not_unmasked_and_begins_again(tmp_path, frozen):
    values = frozen | {"method": "fedrnc-sums", "tasks": 1, "fedrnc-sums.exchanges": 4}
    run(tmp_path / "a", values, failing([SECOND], at_step(2)))
    run(tmp_path / "b", values | SECURE, grid := failing([SECOND], at_step(2)))
    assert "confirm" not in map(kind_of, grid.sent)
    assert_close(tmp_path / "a", tmp_path / "b", 1e-3)


def test_a_sum_that_was_being_unmasked_is_never_asked_for_again(tmp_path):
    run(tmp_path / "a", SHORT)
    grid = failing([1003, SECOND], lambda message: kind_of(message) == "unmask")
    with pytest.raises(UserError, match="3 of the sum's sites must help to unmask"):
        run(tmp_path / "b", SHORT | SECURE, grid)
    run(tmp_path / "b", SHORT | SECURE, grid := DirectGrid.simulating(), resume=True)
    assert not any(map(at_step(1), grid.sent))
    assert_close(tmp_path / "a", tmp_path / "b")


def test_killed_in_every_exchange_it_gives_the_same_weights_under_new_masks(tmp_path):
    whole, seen, sessions = run(tmp_path / "a", SHORT | SECURE), set(), []

    def stop_once(message, answer):
        reply, order = answer(), request_in(message)
        if order:
            sessions.append((message.metadata.dst_node_id, order.masking.session))
        if "." in (kind := kind_of(message)):  # a greeting
            return reply
        if (place := (Checkpoint.load(tmp_path / "b").state.step, kind)) not in seen:
            seen.add(place)
            raise KeyboardInterrupt
        return reply

    result = None
    while not result:
        with suppress(KeyboardInterrupt):
            grid = DirectGrid.simulating(intercept=stop_once)
            result = run(tmp_path / "b", SHORT | SECURE, grid, resume=bool(seen))
    assert {kind for _, kind in seen} == {"deal", "train", "unmask"}
    assert result["weights_sha256"] == whole["weights_sha256"]
    assert len({*sessions}) == len(sessions)


def test_overflow_is_an_error(tmp_path, monkeypatch):
    def train(self, site):
        weights = {key: a + 1e9 for key, a in site.received["weights"].items()}
        return Reply({"weights": weights}, Summary(samples=10))

    monkeypatch.setattr(fedavg.FedAvg, "train", train)
    with pytest.raises(UserError, match="too large for a secure sum"):
        run(tmp_path, SHORT | SECURE)


def test_a_wrong_share_is_an_error_and_a_resume_goes_on(tmp_path):
    def corrupt(message, answer):
        reply = answer()
        if kind_of(message) == "unmask":
            header = json.loads(reply.content["header"]["json"])
            header["shares"]["site-1"] = header["shares"]["site-2"]
            reply.content["header"]["json"] = json.dumps(header)
        return reply

    with pytest.raises(UserError, match="the total is impossible"):
        run(tmp_path, SHORT | SECURE, DirectGrid.simulating(intercept=corrupt))
    assert run(tmp_path, SHORT | SECURE, resume=True)["left_out"] == {}
