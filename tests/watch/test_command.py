"""`fedrnc run --watch` as a program: its options, its events and its cost."""

import json
import os
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from fedrnc.base.processes import running
from fedrnc.watch import notify
from fedrnc.watch.record import Outcome, Record
from tests import farm
from tests.programs import FEDRNC, family, is_alive, sets, wait_for

APPEND = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--watch", "--watch: name the run's folder"),
        ("--every 5", "--every: it needs --watch"),
        ("--notify cat", "--notify: it needs --watch"),
        ("demo --watch --out new", "a benchmark never changes"),
        ("--watch --out new --resume", "holds no run"),
        ("--watch --out new --set data.sites=. --set sead=1", "sead"),
        ("--watch --out new --set data.sites=.", "lies inside data.sites"),
        ("--watch --out full --set data.sites=sites", "is not an empty folder"),
        ("--watch --out new --superlink federation", "FLWR_HOME"),
        ("--watch --out new --notify no-such-program", "is no program"),
        ("--watch --out new --notify 'cat", "no closing quotation"),
    ],
)
def test_a_bad_command_ends_at_once(command, tmp_path, monkeypatch, options, error):
    monkeypatch.delenv("FLWR_HOME", raising=False)
    farm.add(tmp_path / "full", "red", 1)
    assert error in command(f"run {options}")
    assert [path.name for path in tmp_path.iterdir()] == ["full"]


def test_an_events_text_reaches_the_command_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    outcome = Outcome(
        kind="failed", run=Path("run"), text="$(touch a); `touch b`\n\x1b"
    )
    words = notify.command_in(shlex.join([sys.executable, "-c", APPEND, "$HOME *"]))
    notify.notify(outcome, words)
    [file] = tmp_path.iterdir()
    assert (file.name, file.read_text()) == ("$HOME *", capsys.readouterr().out)
    assert Outcome.model_validate_json(file.read_text()) == outcome


@pytest.mark.parametrize(
    ("words", "warning"),
    [(["false"], "status 1"), (["sleep", "60"], "was stopped"), (["/gone"], "/gone")],
)
def test_a_command_that_fails_or_hangs_only_warns(words, warning, monkeypatch, caplog):
    monkeypatch.setattr(notify, "SECONDS", 0.2 if "sleep" in words else 60)
    notify.notify(Outcome(kind="failed", run=Path("run"), text=""), words)
    assert warning in caplog.text


@pytest.mark.flower
def test_a_watcher_takes_its_fit_with_it_and_rests_without_pytorch(tmp_path):
    farm.first_task(tmp_path / "sites")
    out, events = tmp_path / "run", tmp_path / "events"
    values = {"data.sites": tmp_path / "sites", "method": "fedavg", "train.rounds": 1}
    tell = shlex.join([sys.executable, "-c", APPEND, str(events)])
    command = [*FEDRNC, "run", "own-data", "--watch", "--every=1", f"--out={out}"]
    command += [f"--notify={tell}", *sets(values)]
    with running(command, os.environ) as watcher:
        started = wait_for(lambda: family(watcher)[2:] and family(watcher))
        watcher.kill()
        wait_for(lambda: not any(map(is_alive, started)))
    with running(command, os.environ) as watcher:
        wait_for(lambda: (record := Record.load(out)).last and record.told)
        [event] = map(json.loads, events.read_text().splitlines())
        assert (event["kind"], event["sites"]) == ("new-model", ["north", "south"])
        if sys.platform == "linux":
            libraries = psutil.Process(watcher.pid).memory_maps()
            assert not any("torch" in one.path for one in libraries)
        assert not (out / ".watch/fit").exists()
        watcher.terminate()
        assert watcher.wait() == 0
