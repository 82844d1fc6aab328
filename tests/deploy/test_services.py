"""The compose files and systemd's units, as far as they can be tried without either."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from fedrnc.base.processes import running
from fedrnc.cli.main import app
from tests.programs import ROOT, wait_for

UNITS = sorted((ROOT / "systemd").iterdir())
BASE, WATCH = (
    yaml.safe_load((ROOT / name).read_text())["services"]
    for name in ("docker-compose.yml", "docker-compose.watch.yml")
)
# Stands in for `fedrnc`: it ends with the status in its file, or with 0 if stopped.
PROGRAM = """#!/bin/sh
trap 'touch "$1.stopped"; exit 0' TERM
touch "$1.started"
until [ -s "$1.status" ]; do sleep 0.02; done
exit "$(cat "$1.status")"
"""


def parsed(line):
    name, *words = shlex.split(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", line))
    return typer.main.get_command(app).commands[name].make_context(name, words).params


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Runs a service's entrypoint and command, on the stand-in."""
    (tmp_path / "fedrnc").write_text(PROGRAM)
    (tmp_path / "fedrnc").chmod(0o755)
    monkeypatch.chdir(tmp_path)

    def start(service):
        words = [word.replace("$$", "$") for word in service["entrypoint"]]
        path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        return running([*words, *shlex.split(service["command"])], os.environ | path)

    return start


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_unit_runs_a_valid_command(unit):
    assert parsed(
        re.search("ExecStart=/opt/fedrnc/bin/fedrnc (.*)", unit.read_text())[1]
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="it needs systemd")
def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS:
        text = unit.read_text().replace("/opt/fedrnc/bin/fedrnc", sys.executable)
        (tmp_path / unit.name).write_text(text)
    command = ["systemd-analyze", "verify", *tmp_path.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "fedrnc-" not in done.stderr, done.stderr


@pytest.mark.parametrize("number", "123")
def test_a_review_is_open_to_the_host_alone_and_sees_only_its_site(number):
    review, site = WATCH[f"review-{number}"], BASE[f"site-{number}"]
    port = parsed(review["command"])["port"]
    assert review["ports"] == [f"127.0.0.1:{port}:{port}"]
    assert review["networks"] == [f"review-{number}"]
    assert review["volumes"] == [one for one in site["volumes"] if "/keys" not in one]


@pytest.mark.skipif(sys.platform != "linux", reason="the image has a recent bash")
@pytest.mark.parametrize("ending", ["server", "run", None])
def test_the_server_and_its_watcher_end_together(container, ending):
    assert parsed(WATCH["superlink"]["command"])["watch"]
    with container(WATCH["superlink"]) as shell:
        wait_for(lambda: len([*Path().glob("*.started")]) == 2)
        Path(f"{ending}.status").write_text("1") if ending else shell.terminate()
        shell.wait(60)
    assert {f.stem for f in Path().glob("*.stopped")} == {"server", "run"} - {ending}


@pytest.mark.parametrize("status", [1, 3, None])
def test_a_sites_container_ends_with_it_unless_it_was_removed(container, status):
    with container(BASE["site-1"]) as shell:
        wait_for(Path("site.started").exists)
        Path("site.status").write_text(str(status)) if status else shell.terminate()
        if status == 3:
            with pytest.raises(subprocess.TimeoutExpired):
                shell.wait(0.5)
            shell.terminate()
        assert (shell.wait(60) == 1) == (status == 1)
    assert Path("site.stopped").exists() == (status is None)
