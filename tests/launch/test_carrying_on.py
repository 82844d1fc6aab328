"""A run that Flower has given up, as after a computer's sleep, goes on."""

import json
import tomllib
from types import SimpleNamespace

import pytest
import tomli_w

from fedrnc.base.errors import UserError
from fedrnc.flower import commands
from fedrnc.flower.commands import ACCEPTED
from fedrnc.launch import flower, stream
from fedrnc.launch import run as launch
from fedrnc.launch.stream import CARRYING_ON
from fedrnc.protocol.events import Finished, Note, RoundEnded, Started
from fedrnc.runs.job import Job
from fedrnc.sweep import plots
from tests.grid import TINY, simulate_directly

ROUND = RoundEnded(
    step=1, steps=9, task=1, tasks=1, phase="a", round=1, rounds=9, sites=1, loss=None
)
FINISHED = Finished(result={"accuracy": 1})


@pytest.fixture
def slept(monkeypatch):
    """The lengths of the pauses that the next submissions end with."""
    lengths = []
    clock = SimpleNamespace(pause_since=lambda _: lengths.pop(0) if lengths else 0)
    monkeypatch.setattr(stream, "clock", lambda: clock)
    return lengths


def test_a_sweep_blames_no_cell_for_a_pause(
    command, tmp_path, monkeypatch, slept, capsys
):
    def simulate(scratch, runs, stream, at_once):
        if slept:
            stream.follow([f"{ACCEPTED}1\n"])
        else:
            simulate_directly(scratch, runs, stream)

    slept.append(600)
    monkeypatch.setattr(flower, "simulate", simulate)
    monkeypatch.setattr(plots, "draw_plots", lambda figures: {})
    sweep = TINY | {"tasks": 1, "grid": {"method": ["replay"]}}
    (tmp_path / "s.toml").write_text(tomli_w.dumps(sweep))
    assert command("sweep s.toml --out out --jobs 1") == 0
    assert CARRYING_ON.text in capsys.readouterr().err


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A SuperLink. `run` takes the events of each submission, and then it is gone."""
    server = SimpleNamespace(resumed=[], status=commands.FAILED, submissions=[])

    def submit(scratch, arguments, environment, stream):
        project = tomllib.loads((scratch / "app/pyproject.toml").read_text())
        job = json.loads(project["tool"]["flwr"]["app"]["config"]["job"])
        server.resumed.append(job["resume"])
        if not server.submissions:
            stream.follow(["no connection\n"])
            return
        stream.follow([f"{ACCEPTED}1\n"])
        for event in [Started(folder=tmp_path), *server.submissions.pop(0)]:
            stream.take(event)

    def run(*submissions):
        server.submissions += submissions
        return launch.run(Job(values=TINY, out=tmp_path), superlink="ours")

    monkeypatch.setattr(flower, "submit", submit)
    monkeypatch.setattr(commands, "status", lambda *_: server.status)
    monkeypatch.setattr(commands, "stop", lambda *_: None)
    monkeypatch.setattr(launch, "RECOVERY", 0)
    server.run = run
    return server


def test_a_deployed_run_resumes_after_each_pause_here(server, slept):
    slept += [600, 600]
    server.status = None
    assert server.run([], [], [FINISHED]) == {"accuracy": 1}
    assert server.resumed == [False, True, True]


def test_a_run_that_flower_fails_resumes_for_as_long_as_it_advances(server, slept):
    assert server.run([], [ROUND], [ROUND], [FINISHED]) == {"accuracy": 1}
    assert server.resumed == [False, True, True, True]


def test_a_fault_that_repeats_ends_the_run(server, slept):
    with pytest.raises(UserError, match="ended early"):
        server.run([ROUND], [], [FINISHED])
    assert server.resumed == [False, True]


def test_a_run_that_names_its_own_error_is_not_repeated(server, slept):
    with pytest.raises(UserError, match="too few sites"):
        server.run([ROUND, Note(kind="error", text="too few sites")], [FINISHED])


@pytest.mark.parametrize("pause", [0, 600])
def test_a_run_that_somebody_stopped_stays_stopped(server, slept, pause):
    slept.append(pause)
    server.status = commands.STOPPED
    with pytest.raises(UserError, match="ended early"):
        server.run([ROUND], [FINISHED])


def test_a_run_that_cannot_go_on_says_why(server, slept):
    slept.append(600)
    server.status = None
    with pytest.raises(UserError, match="could not go on: Flower: no connection"):
        server.run([])


def test_the_command_that_resumes_names_the_superlink(server, slept, command):
    server.submissions += [[], []]
    error = command("run demo --superlink ours")
    assert "To continue: fedrnc run --resume" in error and "--superlink ours" in error
