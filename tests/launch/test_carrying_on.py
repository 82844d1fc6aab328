"""A run that Flower has given up, as after a computer's sleep, goes on."""

import json
import shutil
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import tomli_w

from fedrnc.base.errors import UserError
from fedrnc.flower.commands import ACCEPTED, RAISED
from fedrnc.flower.environment import WORKDIR
from fedrnc.launch import deployed, flower, stream
from fedrnc.launch import run as launch
from fedrnc.launch.stream import CARRYING_ON
from fedrnc.protocol.events import MARK, Finished, Note, RoundEnded, Started
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.job import Job
from fedrnc.sweep import plots
from tests.grid import TINY, DirectGrid, run, simulate_directly

ROUND = RoundEnded(
    step=1, steps=9, task=1, tasks=1, phase="a", round=1, rounds=9, sites=1, loss=None
)
FINISHED = Finished(result={"accuracy": 1})


@pytest.fixture
def slept(monkeypatch):
    """The lengths of the pauses that the next submissions end with."""
    lengths = []

    def clock():
        length = lengths.pop(0) if lengths else 0
        return SimpleNamespace(pause_since=lambda _: length)

    monkeypatch.setattr(stream, "clock", clock)
    return lengths


def test_a_sweep_blames_no_cell_for_a_pause(
    command, tmp_path, monkeypatch, slept, capsys
):
    def simulate(scratch, runs, stream, at_once):
        if stream.paused():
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
    server = SimpleNamespace(resumed=[], submissions=[], told=[], stop=Mock())
    server.stopped, server.cause = False, "it was killed"

    def start(bundle, config, federation_config):
        server.resumed.append(json.loads(config["job"])["resume"])
        if not server.submissions:
            raise UserError("no connection")
        return 1

    def log_of(run):
        for event in [Started(folder=tmp_path), *server.submissions.pop(0)]:
            yield (
                event
                if isinstance(event, str)
                else f"{MARK}{event.model_dump_json()}\n"
            )

    def run(*submissions, listener=server.told.append):
        server.submissions += submissions
        job = Job(values=TINY, out=tmp_path / "run")
        return launch.run(job, superlink="ours", listener=listener)

    server.run, server.start, server.log_of = run, start, log_of
    server.ending = lambda _: (server.stopped, server.cause)
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "server"))
    monkeypatch.setattr(flower, "connect", lambda *_: nullcontext(server))
    monkeypatch.setattr(deployed, "_bundle", lambda *_: b"")
    monkeypatch.setattr(deployed, "RECOVERY", 0)
    monkeypatch.setattr(deployed, "RECONNECT", 0)
    return server


def test_a_deployed_run_resumes_after_each_pause_here(server, slept):
    slept += [600, 600]
    assert server.run([], [], [FINISHED]) == {"accuracy": 1}
    assert server.resumed == [False, True, True]


def test_a_run_that_flower_fails_resumes_for_as_long_as_it_advances(server, slept):
    assert server.run([], [ROUND], [ROUND], [FINISHED]) == {"accuracy": 1}
    assert server.resumed == [False, True, True, True]


def test_a_fault_that_repeats_ends_the_run(server, slept):
    with pytest.raises(UserError, match="it was killed; see "):
        server.run([ROUND], [], [], [], [FINISHED])
    assert server.resumed == [False, True, True, True]


def test_a_run_that_names_its_own_error_is_not_repeated(server, slept):
    with pytest.raises(UserError, match="too few sites"):
        server.run([ROUND, Note(kind="error", text="too few sites")], [FINISHED])


@pytest.mark.parametrize("pause", [0, 600])
def test_a_run_that_somebody_stopped_stays_stopped(server, slept, pause):
    slept.append(pause)
    server.stopped = True
    with pytest.raises(UserError, match="somebody stopped the run"):
        server.run([ROUND], [FINISHED])


def test_a_run_that_cannot_go_on_says_why(server, slept):
    slept.append(600)
    with pytest.raises(UserError, match="no connection"):
        server.run([])


def test_the_command_that_resumes_names_the_superlink(server, slept, command):
    server.submissions += [[], [], []]
    error = command("run demo --superlink ours")
    assert "To continue: fedrnc run --resume" in error and "--superlink ours" in error


def test_a_server_that_raises_is_quoted(server, slept):
    server.cause = f"{RAISED}: "
    lines = [
        "Traceback (most recent call last):\n",
        "  File\n",
        "MemoryError\n",
        "Bye\n",
    ]
    with pytest.raises(UserError, match="the server failed with MemoryError; see "):
        server.run(lines, lines, lines)
    warning, _ = [event.text for event in server.told if event.kind == "warning"]
    assert warning.startswith("the server failed with MemoryError; carrying on")


def test_only_a_failed_run_leaves_a_log(server, slept, tmp_path):
    with pytest.raises(UserError) as failure:
        server.run([], [], [])
    [log] = tmp_path.glob("server/launches/*.log")
    assert str(log) in str(failure.value)
    log.unlink()
    server.run([FINISHED])
    assert not [*tmp_path.glob("server/launches/*.log")]


def test_a_full_disk_under_the_log_ends_no_run():
    following = stream.Stream(Mock(write=Mock(side_effect=OSError)), stream.ignore)
    following.follow(["a line\n", f"{MARK}{FINISHED.model_dump_json()}\n"])
    assert following.finished == FINISHED


def test_ctrl_c_stops_the_run(server, slept):
    with pytest.raises(KeyboardInterrupt):
        server.run([ROUND], listener=Mock(side_effect=KeyboardInterrupt))
    server.stop.assert_called_once_with(1)


@pytest.fixture
def own_server(server, tmp_path):
    """It is `fedrnc server`, which works in the folder `there`."""
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / WORKDIR).write_bytes(bytes(tmp_path / "there"))
    return server


def test_a_run_that_has_a_follower_is_not_taken_over(own_server, slept):
    def launch_another(event):
        if event.kind == "round":
            with pytest.raises(UserError, match="a run is still going in"):
                own_server.run()

    own_server.run([ROUND, FINISHED], listener=launch_another)
    assert own_server.resumed == [False]


def test_a_run_that_died_before_its_checkpoint_starts_anew(own_server, slept, tmp_path):
    (tmp_path / "run").mkdir()
    own_server.run([], [FINISHED])
    assert own_server.resumed == [False, False]


@pytest.fixture
def deployed_run(tmp_path, unbroken):
    """A finished run, as if it had been deployed."""
    shutil.copytree(unbroken[0], out := tmp_path / "there/run")
    checkpoint = Checkpoint.load(out)
    checkpoint.state = checkpoint.state.model_copy(update={"simulated": False})
    checkpoint.save(out)
    return out


def test_a_forbidden_change_is_refused_before_flower_starts(
    own_server, command, tmp_path, deployed_run
):
    line = "run --resume --out run --superlink ours --set"
    assert "seed: the run began with 0" in command(f"{line} seed=1")
    assert "cannot take back" in command(f"{line} federation.forget=site-1")
    assert "already holds a run" in command("run demo --out run --superlink ours")
    assert own_server.resumed == []
    with pytest.raises(UserError, match="seed: the run began with 0"):
        run(deployed_run, {"seed": 1}, DirectGrid({}), resume=True)  # and no site
