"""A run outlasts a pause, such as a laptop's sleep, in which Flower gives it up."""

import json
import os
import subprocess
import time
import tomllib
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from fedrnc.base.errors import UserError
from fedrnc.launch import flower, pauses
from fedrnc.launch import run as launch
from fedrnc.launch.stream import ACCEPTED
from fedrnc.protocol.events import Finished, Started
from fedrnc.runs.job import Job
from fedrnc.sweep import plots
from tests.grid import TINY, simulate_directly
from tests.launch.test_simulation import command_at_round
from tests.programs import result_in, sets
from tests.sweep.test_sweep import sweep_file

SHORT_LEASE = """
import sys
if any(arg.endswith(("flower-superlink", "flwr-simulation")) for arg in sys.orig_argv):
    from flwr.supercore import heartbeat
    from flwr.supercore.corestate import in_memory_corestate, sql_corestate
    heartbeat.HEARTBEAT_DEFAULT_INTERVAL = 6  # a beat a second
    in_memory_corestate.HEARTBEAT_PATIENCE = sql_corestate.HEARTBEAT_PATIENCE = 0.5
"""


def pause(pid, seconds):
    top = psutil.Process(pid)
    tree = [top, *top.children(recursive=True)]
    try:
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        time.sleep(seconds)
    finally:
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@pytest.mark.flower
@pytest.mark.parametrize("ray", ["local", ""])
def test_a_simulation_carries_on_to_the_same_weights(
    tmp_path, unbroken, monkeypatch, ray
):
    """Only with Ray is there a SuperLink, which gives the run up."""
    monkeypatch.setenv("RAY_ADDRESS", ray)
    (tmp_path / "sitecustomize.py").write_text(SHORT_LEASE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    out = tmp_path / "run"
    with command_at_round(out, 1, sets({"simulation.workers": 1})) as cli:
        pause(cli.pid, 16 if ray else 3)
        output = cli.stdout.read()
        assert cli.wait() == 0, output
    assert output.count(pauses.CARRYING_ON.text) == bool(ray)
    assert result_in(out)["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert result_in(out)["left_out"] == {}


@pytest.fixture
def slept(monkeypatch):
    """The lengths of the pauses that the next submissions end with."""
    lengths = []
    clock = SimpleNamespace(
        now=float, pause_since=lambda _: lengths.pop(0) if lengths else 0
    )
    monkeypatch.setattr(pauses, "clock", lambda: clock)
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
    sweep_file(tmp_path, 'method = ["replay"]')
    assert command("sweep s.toml --out out --jobs 1") == 0
    assert pauses.CARRYING_ON.text in capsys.readouterr().err


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A SuperLink whose first run ends after `lasted` seconds, with this `status`."""
    server = SimpleNamespace(resumed=[], lasted=90, reachable=True)
    server.status = {
        "status": "finished:failed",
        "status-details": pauses.UNHEARD,
        "pending-at": "2026-01-01 00:00:00Z",
        "finished-at": "2026-01-01 00:01:30Z",
    }

    def submit(scratch, arguments, environment, stream):
        project = tomllib.loads((scratch / "app/pyproject.toml").read_text())
        job = json.loads(project["tool"]["flwr"]["app"]["config"]["job"])
        server.resumed.append(job["resume"])
        if not job["resume"]:
            stream.follow([f"{ACCEPTED}1\n"])
            stream.take(Started(folder=tmp_path))
            stream.accepted -= server.lasted
        elif server.reachable:
            stream.take(Finished(result={"accuracy": 1}))
        else:
            stream.follow(["no connection\n"])

    monkeypatch.setattr(flower, "submit", submit)
    monkeypatch.setattr(pauses, "_look_up", lambda *_: server.status)
    monkeypatch.setattr(launch, "RECOVERY", 0)
    monkeypatch.setattr(launch, "running", lambda *_: subprocess.Popen(["true"]))
    server.run = lambda: launch.run(Job(values=TINY, out=tmp_path), superlink="ours")
    return server


@pytest.mark.parametrize(("here", "lasted"), [(600, 90), (0, 600)])
def test_a_deployed_run_resumes_after_a_pause_at_either_end(
    server, slept, here, lasted
):
    slept.append(here)
    server.lasted = lasted
    assert server.run() == {"accuracy": 1}
    assert server.resumed == [False, True]


def test_a_server_that_may_have_died_is_not_restarted(server, slept):
    with pytest.raises(UserError, match="was paused or has died"):
        server.run()


def test_a_run_that_somebody_stopped_stays_stopped(server, slept):
    slept.append(600)
    server.status = {"status": "finished:stopped"}
    with pytest.raises(UserError, match="ended early"):
        server.run()


def test_a_run_that_cannot_go_on_names_the_pause(server, slept):
    slept.append(600)
    server.reachable, server.status = False, {}
    with pytest.raises(UserError, match="after a pause: Flower: no connection"):
        server.run()
