"""Whole runs through real processes: Flower's engine, or a SuperLink and Ray."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from fedrnc import api
from fedrnc.base.errors import UserError
from fedrnc.base.processes import free_port, is_listening, running
from fedrnc.flower.environment import private_environment
from fedrnc.launch import flower
from fedrnc.launch.stream import CARRYING_ON
from tests import farm
from tests.clocks import LOSES_THE_RUN, WallClock
from tests.programs import (
    ROOT,
    command_at_round,
    fedrnc,
    result_in,
    sets,
    wait_for,
)

pytestmark = pytest.mark.flower


def test_a_plain_flwr_run_completes_the_demo(tmp_path):
    """In an environment like the README's, whose SuperLink a script then stops."""
    (venv := tmp_path / "venv").mkdir()
    for name in ("bin", "lib", "pyvenv.cfg"):
        (venv / name).symlink_to(Path(sys.prefix, name))
    port, environment = free_port(), private_environment(tmp_path)
    environment |= {
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "VIRTUAL_ENV": str(venv),
        "PATH": f"{ROOT / 'scripts/quiet'}{os.pathsep}{environment['PATH']}",
    }
    options = {"env": environment, "capture_output": True, "text": True}
    with running(["sleep", "600"], environment, subprocess.DEVNULL) as stranger:
        (venv / "home").mkdir()  # as if this process had got an earlier SuperLink's id
        (venv / "home/superlinks").write_text(f"{stranger.pid}\n")
        try:
            # Flower's daemon, and so the run's folder, is in this command's directory.
            command = ["flwr", "run", ROOT, "--stream"]
            done = subprocess.run(command, cwd=tmp_path, timeout=600, **options)
        finally:
            stopped = subprocess.run([ROOT / "scripts/stop-superlink"], **options)
        assert stopped.stdout == "Stopped 1 SuperLink(s).\n", stopped.stderr
        assert stranger.poll() is None
    wait_for(lambda: not is_listening(port), seconds=20)

    assert "done: Accuracy" in done.stdout, done.stdout + done.stderr
    [out] = (tmp_path / "runs").iterdir()
    result = result_in(out)
    labels = result["labels"]
    assert (result["sites"], len(result["per_task"])) == (2, 3)
    assert result["accuracy"] > 75
    assert labels["precision"] > 80 > 100 - result["noise_rate"]
    assert labels["mended"] > labels["wrong"] / 3


def test_ctrl_c_leaves_no_process_and_loses_nothing(tmp_path, unbroken):
    out = tmp_path / "a run's folder"
    with command_at_round(out, 2, sets({"simulation.workers": 1})) as cli:
        cli.send_signal(signal.SIGINT)
        output = cli.stdout.read()
        assert cli.wait() == 130
    advice = shlex.split(output.partition("To continue: ")[2])
    assert advice == ["fedrnc", "run", "--resume", "--out", str(out)]

    done = fedrnc(*advice[1:], "--set=simulation.workers=2")
    assert done.returncode == 0, done.stderr
    assert result_in(out)["weights_sha256"] == unbroken[1]["weights_sha256"]


def test_a_dead_worker_ends_the_run_with_a_reason(tmp_path):
    with command_at_round(tmp_path / "run", 1, sets({"train.rounds": 500})) as cli:
        [engine] = psutil.Process(cli.pid).children()
        engine.children()[-1].kill()
        assert "a simulation worker died" in cli.stdout.read()
        assert cli.wait() == 1


def test_a_killed_engine_is_named(tmp_path):
    with command_at_round(tmp_path / "run", 1, sets({"train.rounds": 500})) as cli:
        psutil.Process(cli.pid).children()[0].kill()
        assert "the simulation's process was killed" in cli.stdout.read()


def test_a_killed_command_leaves_no_process(tmp_path):
    with command_at_round(tmp_path / "run", 1, sets({"train.rounds": 5000})) as cli:
        started = psutil.Process(cli.pid).children(recursive=True)
        assert len(started) > 1
        cli.kill()
        cli.stdout.close()


def test_workers_can_be_spawned_as_on_macos_and_outlast_its_sleep(tmp_path, unbroken):
    out, clock = tmp_path / "run", WallClock(tmp_path / "clock")
    clock.customize(
        "import multiprocessing as m\nspawn = m.get_context('spawn')\n"
        "m.get_context = lambda *_: spawn"
    )
    options = sets({"device": "auto", "simulation.workers": 2})
    environment = clock.environment | {"CUDA_VISIBLE_DEVICES": ""}
    with command_at_round(out, 1, options, environment) as cli:
        clock.jump(LOSES_THE_RUN)
        output = cli.stdout.read()
        assert cli.wait() == 0, output
    assert "Computed by 3 site(s) on cpu." in output and CARRYING_ON.text not in output
    assert result_in(out)["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert result_in(out)["left_out"] == {}


def test_only_a_resume_with_work_to_do_starts_ray(farm_copy, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setattr(flower, "private_superlink", Mock(side_effect=UserError("Ray")))
    before = result_in(farm_copy / "run")["weights_sha256"]
    api.run(out=farm_copy / "run", resume=True)
    assert result_in(farm_copy / "run")["weights_sha256"] == before
    farm.add(farm_copy / "sites/north/2/green", "green")
    with pytest.raises(UserError, match="Ray"):
        api.run(out=farm_copy / "run", resume=True)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match=r"pip install '\.\[ray\]'"):
        api.run(out=farm_copy / "run", resume=True)


def test_the_wheel_runs_outside_the_checkout_and_without_ray(tmp_path):
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "-o",
        tmp_path,
        ROOT,
    ]
    subprocess.run(build, check=True, capture_output=True)
    installed = tmp_path / "installed"
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), installed, "zip")
    (installed / "sitecustomize.py").write_text("import sys; sys.modules['ray'] = None")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    where = [sys.executable, "-c", "import fedrnc; print(fedrnc.__file__)"]
    assert Path(subprocess.check_output(where, text=True, **options)).is_relative_to(
        installed
    )

    done = fedrnc("run", "demo", "--set=train.rounds=2", "--set=tasks=1", **options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Accuracy ")
    assert "INFO" not in done.stdout + done.stderr
    [out] = (tmp_path / "runs").iterdir()
    assert "INFO" in (out / "flower.log").read_text()
    assert (out / "report.html").exists()
