"""A run that is killed anywhere and resumed ends as the unbroken one does."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from fedrnc.base.errors import UserError
from fedrnc.runs.checkpoint import CHECKPOINT
from fedrnc.runs.job import Job
from fedrnc.site.store.state import STATE, SiteState
from tests.grid import DirectGrid, request_in, run, serve


class Killed(BaseException):
    """Nothing in the product catches this, as nothing catches SIGKILL."""


def assert_same_run(out, unbroken):
    expected_out, expected, _ = unbroken
    result = json.loads((out / "result.json").read_text())
    for key in ("weights_sha256", "per_task", "labels", "work", "left_out"):
        assert result[key] == expected[key]
    assert len((out / "rounds.jsonl").read_text().splitlines()) == 8
    for site in ("site-1", "site-2", "site-3"):
        ours, theirs = (SiteState.load(o / "sites" / site) for o in (out, expected_out))
        assert ours.buffer.tobytes() == theirs.buffer.tobytes()
        for column, values in vars(ours.ledger).items():
            assert values.tobytes() == vars(theirs.ledger)[column].tobytes()


@pytest.mark.parametrize("answered", [1, 3])
@pytest.mark.parametrize("step", range(1, 9))
def test_the_server_dies_in_any_phase(tmp_path, unbroken, step, answered):
    sites = count(1)

    def kill(message, answer):
        if (order := request_in(message)) and order.step == step:
            reply = answer()
            if next(sites) >= answered:
                raise Killed
            return reply
        return answer()

    with pytest.raises(Killed):
        run(tmp_path, grid=DirectGrid.simulating(intercept=kill))
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("name", "write"),
    [(CHECKPOINT, n) for n in range(2, 9)] + [(STATE, n) for n in (1, 8, 11, 14, 24)],
)
def test_a_process_dies_while_it_writes(tmp_path, monkeypatch, unbroken, name, write):
    writes, replace = count(1), Path.replace

    def die_halfway(partial, path):
        if path.name == name and next(writes) == write:
            os.truncate(partial, partial.stat().st_size // 2)
            patch.setattr(Path, "unlink", lambda *a, **k: None)  # and no cleaning up
            raise Killed
        return replace(partial, path)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Path, "replace", die_halfway)
        run(tmp_path)
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("after_its_work", [False, True])
@pytest.mark.parametrize("step", [1, 2, 3, 4, 5, 7])
def test_a_site_dies_and_returns_as_a_new_node(
    tmp_path, unbroken, step, after_its_work
):
    def kill(message, answer):
        order = request_in(message)
        if order and order.step == step and message.metadata.dst_node_id == victim:
            if after_its_work:
                answer()
            grid.nodes[7] = grid.nodes.pop(victim)
            return None
        return answer()

    grid = DirectGrid.simulating(intercept=kill)
    victim = list(grid.nodes)[1]
    rules = {
        "federation.quorum": 1,
        "federation.deadline": 0.01,
        "federation.patience": 60,
    }
    run(tmp_path, rules, grid)
    assert victim not in grid.nodes
    assert_same_run(tmp_path, unbroken)


def test_the_servers_disk_fills_up(tmp_path, monkeypatch, unbroken, said):
    writes, fsync = count(1), os.fsync

    def full(descriptor):
        if any(tmp_path.glob(f"{CHECKPOINT}.partial")) and next(writes) == 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        run(tmp_path)
    assert "error: the disk is full" in said()
    run(tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


def test_a_finished_run_resumes_from_its_stored_settings_to_the_same_end(
    tmp_path, unbroken
):
    shutil.copytree(unbroken[0], tmp_path / "moved")
    grid = DirectGrid.simulating()
    serve({"out": str(tmp_path / "moved"), "resume": True, "device": "auto"}, grid)
    assert not any(map(request_in, grid.sent))
    assert_same_run(tmp_path / "moved", unbroken)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("seed", 1),
        ("method", "replay"),
        ("buffer.size", 9),
        ("train.rounds", 9),
        ("clients", 2),
    ],
)
def test_a_change_that_would_corrupt_the_run_is_refused_by_name(unbroken, key, value):
    with pytest.raises(UserError, match=f"^{key}: the run began with"):
        Job(values={key: value}, out=unbroken[0], resume=True).open(simulated=True)


def test_no_folder_is_overwritten(tmp_path, unbroken):
    with pytest.raises(UserError, match="already holds a run; add --resume"):
        run(unbroken[0])
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match="not an empty folder"):
        run(tmp_path)
    with pytest.raises(UserError, match="holds no run"):
        run(tmp_path, resume=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_two_servers_cannot_share_a_folder(tmp_path):
    with (
        Job(values={}, out=tmp_path).locked(),
        pytest.raises(UserError, match="still going"),
    ):
        run(tmp_path)
