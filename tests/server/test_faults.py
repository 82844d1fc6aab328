"""Sites that are slow, dead, wrong or misconfigured."""

import errno
import json
import shutil

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.protocol import wire
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.server import schedule
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.strategies.checks import build_settings
from tests.faults import BRISK, at_site_2
from tests.grid import TINY, DirectGrid, request_in, rounds, run


def with_array(record, key, change):
    def spoil(content):
        arrays = wire.unpacked(content[record])
        content[record] = wire.packed(arrays | {key: change(arrays[key])})

    return spoil


def with_header(**changes):
    def spoil(content):
        content["header"]["json"] = json.dumps(
            json.loads(content["header"]["json"]) | changes
        )

    return spoil


def garble(content):
    content["weights"][wire.PACKED] = Array("uint8", (3,), wire.PACKED, b"\x80\x04.")


BAD_REPLIES = [
    (1, with_array("weights", "head.bias", lambda a: a * np.nan), "not finite"),
    (2, with_array("prototypes", "means", lambda a: a + np.inf), "not finite"),
    (1, with_array("weights", "head.bias", lambda a: a[1:]), "wrong shape"),
    (1, with_array("weights", "head.bias", lambda a: a.astype(np.int32)), "or type"),
    (1, with_array("weights", "head.bias", lambda a: a.repeat(9999)), "too large"),
    (1, garble, "cannot be decoded"),
    (1, lambda content: content["weights"].clear(), "cannot be decoded"),
    (1, lambda content: content.update(weights=wire.packed({})), "other keys"),
    (1, lambda content: content["weights"].update(x=Array(np.ones(1))), "other keys"),
    (1, lambda content: content.update(extra=ArrayRecord()), "other records"),
    (1, lambda content: content.pop("header"), "header is missing"),
    (4, with_header(held_out=[[1, 1]]), "do not fit the classes"),
    (4, with_header(held_out=[[1, 1]] * 6), "do not fit the classes"),
    (4, with_header(held_out=[[2, 1]] * 6, tally=[[0] * 8] * 6), "more samples than"),
    (4, with_header(held_out=[[1, 1]] * 6, tally=[[1e6] * 8] * 6), "more samples than"),
    (4, with_header(held_out=[[1, 1]] * 6, tally=[[-1] * 8] * 6), "more samples than"),
    (1, with_header(samples=-1), "not valid"),
    (1, with_header(loss=float("inf")), "not valid"),
    (1, with_header(samples=10**6), "more samples than it has"),
]


@pytest.mark.parametrize(("step", "spoil", "reason"), BAD_REPLIES)
def test_a_bad_reply_is_left_out_and_named(tmp_path, said, step, spoil, reason):
    def act(message, answer):
        reply = answer()
        spoil(reply.content)
        return reply

    run(tmp_path, {"tasks": 1}, at_site_2({step}, act))
    log = rounds(tmp_path)
    assert [one["sites"] for one in log] == [2 if n == step else 3 for n in range(1, 5)]
    assert reason in log[step - 1]["left_out"]["site-2"]
    assert "site-2 is left out" in said()
    records = Checkpoint.load(tmp_path).records
    assert all(np.isfinite(a).all() for one in records.values() for a in one.values())


def test_a_packed_record_keeps_every_kind_of_array():
    arrays = {
        "transposed": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(7),
        "empty": np.zeros((0, 4), np.float32),
        "flags": np.array([True, False]),
    }
    content = wire.content(None, wire.array_records({"record": arrays}))
    found = wire.read_checked(content, {"record": arrays}, ragged=True)["record"]
    for key, value in arrays.items():
        np.testing.assert_array_equal(found[key], value, strict=True)


def test_a_slow_site_gets_no_second_message_and_its_late_reply_is_dropped(tmp_path):
    late = {}

    def intercept(message, answer):
        order = request_in(message)
        if order and order.step == 1 and not late:
            late[message.metadata.message_id] = answer()
            return None
        if order and order.step == 2:
            grid.replies |= late
        return answer()

    grid = DirectGrid.simulating(intercept=intercept)
    result = run(tmp_path, BRISK | {"tasks": 1}, grid)
    missed = [one["left_out"].get("site-1", "") for one in rounds(tmp_path)]
    assert "in time" in missed[0]
    assert "still busy" in missed[1]
    assert missed[2:] == ["", ""]
    assert result["left_out"] == {"site-1": 2}


def test_a_site_rejoins_with_its_buffers_after_missing_a_whole_task(tmp_path):
    def come_and_go(message, answer):
        reply, order = answer(), request_in(message)
        if order and order.step == 4 and message.metadata.dst_node_id == node:
            del grid.nodes[node]
        if order and order.step == 8:
            grid.nodes[7] = config
        return reply

    grid = DirectGrid.simulating(intercept=come_and_go)
    node, config = list(grid.nodes.items())[1]
    result = run(tmp_path, {"tasks": 3, "split.samples": 15}, grid)
    assert result["left_out"] == {"site-2": 3}
    ledger = SiteState.load(tmp_path / "sites" / "site-2").ledger
    assert ledger.task.tolist() == [0] * 50 + [1] * 50 + [2] * 50
    assert {*ledger.task[ledger.held]} == {0, 1, 2}


def test_below_quorum_the_run_waits_then_stops_resumable(tmp_path, unbroken):
    rules = BRISK | {"federation.quorum": 1, "federation.patience": 4}
    grid = at_site_2({3}, lambda message, answer: None)
    with pytest.raises(UserError, match=r"2 of 3 sites answered, but 3 must \(site-2"):
        run(tmp_path, rules, grid)
    assert (
        sum(order.step == 3 for order in filter(None, map(request_in, grid.sent))) > 3
    )
    assert run(tmp_path, resume=True)["weights_sha256"] == unbroken[1]["weights_sha256"]


def fill_the_disk(folder, monkeypatch):
    def full(state, target, save=SiteState.save):
        if target == folder:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(state, target)

    monkeypatch.setattr(SiteState, "save", full)


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda folder, _: shutil.rmtree(folder), "state is missing"),
        (
            lambda folder, _: shutil.copy(folder / "../site-1" / STATE, folder),
            "is missing",
        ),
        (
            lambda folder, _: (folder / STATE).write_bytes(b"\0" * 99),
            "state is damaged",
        ),
        (
            lambda folder, _: shutil.rmtree(folder / "../../data/site-2"),
            "data cannot be read",
        ),
        (fill_the_disk, "disk is full"),
    ],
)
def test_a_site_in_trouble_says_so_and_does_not_start_afresh(
    tmp_path, monkeypatch, harm, reason
):
    def act(message, answer):
        harm(tmp_path / "sites" / "site-2", monkeypatch)
        return answer()

    run(tmp_path, {"tasks": 1}, at_site_2({2}, act))
    assert all(reason in one["left_out"]["site-2"] for one in rounds(tmp_path)[1:])


def test_diverging_training_names_the_setting(tmp_path):
    with pytest.raises(UserError, match=r"diverged; lower train\.lr"):
        run(tmp_path, {"train.lr": 1e30, "method": "replay"})


def test_a_client_that_was_not_sampled_takes_its_tasks_in_order(tmp_path):
    values = {"federation.per-round": 2, "method": "replay", "split.samples": 6}
    run(tmp_path, values | {"buffer.size": 10}, DirectGrid.simulating(8))
    assert {one["sites"] for one in rounds(tmp_path) if one["phase"] == "train"} == {2}
    ledgers = [
        SiteState.load(folder).ledger for folder in (tmp_path / "sites").iterdir()
    ]
    assert 2 < len(ledgers) < 8
    for ledger in ledgers:
        assert ledger.task.tolist() in ([0] * 20, [0] * 20 + [1] * 20)
        assert {*ledger.task[ledger.held]} == {*ledger.task}
        assert ledger.held.sum() == 10


@pytest.fixture
def deployed(tmp_path):
    """Three named nodes, each with its own shard and state."""
    write_shards(build_settings(TINY), tmp_path / "shards")
    return {
        i: {
            "site": f"site-{i}",
            "data": str(tmp_path / "shards" / f"site-{i}"),
            "state": str(tmp_path / f"state-{i}"),
        }
        for i in (1, 2, 3)
    }


def test_deployed_sites_serve_many_runs_with_the_simulations_weights(
    tmp_path, deployed, unbroken
):
    values = {"data.test": str(tmp_path / "shards" / "test")}
    for out in ("first", "second"):
        result = run(tmp_path / out, values, DirectGrid(deployed))
        assert result["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert not (tmp_path / "first" / "data").exists()


def test_two_nodes_with_one_name_are_an_error(tmp_path, deployed):
    with pytest.raises(UserError, match="two nodes claim the site name 'site-2'"):
        run(tmp_path / "run", BRISK, DirectGrid(deployed | {9: deployed[2]}))


def test_a_restarted_node_may_be_listed_twice_for_a_while(tmp_path, deployed):
    grid, looks = DirectGrid(deployed | {9: deployed[2]}), iter(range(99))
    grid.get_node_ids = lambda: [1, 2, 3, 9] if next(looks) < 3 else [1, 3, 9]
    assert run(tmp_path / "run", {"tasks": 1}, grid)["left_out"] == {}


@pytest.mark.parametrize(
    ("change", "values", "message"),
    [
        ({"data": "/nowhere"}, {}, "site-2: its data cannot be read"),
        ({"site": "../up"}, {}, "a valid site name"),
        ({}, {"noise.rate": 0.2}, "split with noise.rate=0.4, but the run has 0.2"),
    ],
)
def test_a_misconfigured_site_cannot_join(tmp_path, deployed, change, values, message):
    deployed[2] |= change
    rules = BRISK | {"clients": 3, "federation.quorum": 1}
    with pytest.raises(UserError, match=f"^clients: only .*{message}"):
        run(tmp_path / "run", rules | values, DirectGrid(deployed))


def test_sites_are_added_and_removed_on_resume(tmp_path, deployed):
    def stop(message, answer):
        order = request_in(message)
        return None if order and order.step == 2 else answer()

    with pytest.raises(UserError, match="quorum"):
        run(tmp_path / "run", BRISK, DirectGrid({1: deployed[1], 2: deployed[2]}, stop))
    grid = DirectGrid({1: deployed[1], 3: deployed[3]})
    values = {"federation.without": "site-2", "federation.quorum": 1}
    result = run(tmp_path / "run", values, grid, resume=True)
    # The newcomer starts with the second task, and a third one lets it finish.
    assert [one["sites"] for one in rounds(tmp_path / "run")] == [2, 1, 1, 1] + [2] * 8
    assert result["left_out"] == {}


@pytest.mark.parametrize(
    ("share", "sites", "needed"), [(0.5, 3, 2), (0.7, 10, 7), (0.01, 3, 1)]
)
def test_the_quorum_rounds_up(share, sites, needed):
    assert schedule.quorum(share, sites) == needed


def test_a_refused_node_is_greeted_again_only_at_a_new_task(tmp_path, deployed):
    def mend(message, answer):
        if (order := request_in(message)) and order.step == 2:
            deployed[2]["data"] = data
        return answer()

    data, deployed[2]["data"] = deployed[2]["data"], "/nowhere"
    grid = DirectGrid(deployed, mend)
    run(tmp_path / "run", BRISK | {"clients": 3}, grid)
    kinds = [m.metadata.message_type for m in grid.sent if m.metadata.dst_node_id == 2]
    assert kinds.count("query.hello") == 2
    assert rounds(tmp_path / "run")[-1]["sites"] == 3


@pytest.mark.parametrize(
    ("names", "message"),
    [("site-22", "did you mean site-2"), ("site-1,site-2,site-3", "names every site")],
)
def test_a_deployment_checks_federation_without(tmp_path, deployed, names, message):
    run(tmp_path / "run", {"tasks": 1}, DirectGrid(deployed))
    values = {"tasks": 1, "federation.without": names}
    with pytest.raises(UserError, match=message):
        run(tmp_path / "run", values, DirectGrid(deployed), resume=True)
    run(tmp_path / "run", {"tasks": 1}, DirectGrid(deployed), resume=True)
