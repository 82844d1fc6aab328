"""A class's name leaves a deployed site only once its operator has confirmed it."""

import shutil
from pathlib import Path

import pytest
from flwr.app import Message

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.protocol import wire
from fedrnc.site.control.classes import ClassList
from fedrnc.strategies.checks import build_settings
from tests import farm
from tests.grid import TINY, DirectGrid, confirm_classes, request_in, run

QUICK = {
    "method": "fedavg",
    "clients": 1,
    "tasks": None,
    "train.rounds": 1,
    "federation.patience": 0,
}
PATIENT = "Jane Doe 1961"
ASKS = "north: its operator has yet to confirm its class names"


@pytest.fixture
def grid(tmp_path):
    farm.add(tmp_path / "north/1/red", "red", 6)
    farm.add(tmp_path / "north/1" / PATIENT, "blue", 6)
    config = {"data": str(tmp_path / "north"), "state": str(tmp_path / "state")}
    return DirectGrid({1: {"site": "north", **config}}, confirming=False)


def has_left(name, grid):
    replies = (reply for reply in grid.received if not reply.has_error())
    return any(name in str(reply.content.config_records) for reply in replies)


def try_resume(out, grid):
    """Whether the run goes on without the site, or stops, is not the point here."""
    try:
        return run(out, QUICK, grid, resume=True)["classes"]
    except UserError:
        return []


@pytest.mark.parametrize("secure", [False, True])
def test_the_server_gets_a_code_and_the_operator_is_told_what_to_do(
    tmp_path, grid, command, capsys, caplog, secure
):
    with pytest.raises(UserError, match=ASKS):
        run(
            tmp_path / "run", QUICK | {"privacy.secure-sum": secure, "clients": 2}, grid
        )
    assert not has_left(PATIENT, grid) and not has_left("'red'", grid)
    advice = f"({PATIENT}, red). To see and confirm them: fedrnc confirm "
    assert advice + str(tmp_path / "state") in caplog.text
    assert command("status state") == 0
    assert advice + "state" in capsys.readouterr().out


def test_it_asks_in_a_terminal_and_nowhere_else(
    tmp_path, grid, command, capsys, monkeypatch
):
    assert "add --data DIR" in command("confirm state")
    assert "add --yes" in command("confirm state --data north")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda _: False)
    assert "nothing is confirmed" in command("confirm state --data north")
    assert f"\n  {PATIENT}\n  red\n" in capsys.readouterr().out
    assert ClassList.load(tmp_path / "state").confirmed == []
    monkeypatch.setattr("typer.confirm", lambda _: True)
    assert command("confirm state --data north") == 0
    assert run(tmp_path / "run", QUICK, grid)["classes"] == [PATIENT, "red"]
    assert has_left(PATIENT, grid)


@pytest.mark.parametrize("way", ["folder", "decision"])
def test_a_new_class_is_confirmed_anew(tmp_path, grid, command, way):
    confirm_classes(tmp_path / "state", tmp_path / "north")
    run(tmp_path / "run", QUICK, grid)
    if way == "folder":
        farm.add(tmp_path / "north/2/John Roe", "grey", 6)
    else:
        farm.decide(tmp_path, tmp_path / "state", ["1/red/red-0.png,retype,John Roe"])
    assert "John Roe" not in try_resume(tmp_path / "run", grid)
    assert not has_left("John Roe", grid)

    # Nor does it take a step, for a server that skips the greeting and guesses.
    step = next(filter(request_in, grid.sent))
    again = Message(step.content, step.metadata.dst_node_id, "train")
    with pytest.raises(wire.NoAnswerError, match="yet to confirm"):
        wire.read_header(grid.answer(again), ClassList)

    assert ClassList.load(tmp_path / "state").waiting == ["John Roe"]
    assert command("confirm state --yes") == 0
    assert "John Roe" in try_resume(tmp_path / "run", grid)


def test_the_oracle_s_hidden_classes_count_too(tmp_path):
    values = {"clients": 1, "tasks": 1, "noise.rate": 0.4, "federation.patience": 0}
    write_shards(build_settings(TINY | values), tmp_path / "shards")
    config = {"data": str(tmp_path / "shards/site-1"), "state": str(tmp_path / "state")}
    nodes = {1: {"site": "north", **config}}
    run(tmp_path / "plain", values | {"method": "fedavg"}, DirectGrid(nodes))
    oracle = values | {"method": "oracle"}
    with pytest.raises(UserError, match=ASKS):
        run(tmp_path / "oracle", oracle, DirectGrid(nodes, confirming=False))
    assert len(ClassList.load(tmp_path / "state").waiting) == 1


@pytest.mark.parametrize(
    ("release", "state", "sent"),
    [
        ("format-1", "deployed/south", ["blue", "Red"]),
        ("format-2", "deployed-north", ["green", "red"]),
    ],
)
def test_what_an_earlier_release_sent_counts_as_confirmed(
    tmp_path, release, state, sent
):
    released = Path(__file__).parents[1] / "released"
    shutil.unpack_archive(released / f"{release}.zip", tmp_path)
    assert ClassList.load(tmp_path / state).confirmed == sent
