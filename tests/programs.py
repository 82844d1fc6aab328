"""Helpers for tests that start real programs."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import psutil
from typer.testing import CliRunner

from fedrnc.base.polling import poll
from fedrnc.base.processes import running
from fedrnc.cli.main import app
from tests.grid import TINY

ROOT = Path(__file__).parents[1]
FEDRNC = [sys.executable, "-m", "fedrnc"]


def sets(values):
    return [f"--set={key}={value}" for key, value in (TINY | values).items()]


def fedrnc(*arguments, **options):
    command = [*FEDRNC, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=600, **options
    )


def printed_by(*arguments):
    """What a command prints, which must succeed. It runs in this process."""
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def wait_for(condition, seconds=240):
    for _ in poll(seconds, soonest=0.02, latest=0.02):
        if value := condition():
            return value
    raise AssertionError("timed out")


@contextmanager
def command_at_round(out, done, arguments, environment=None):
    """Start `fedrnc run`, and yield it once `done` rounds are in the log."""
    command = [*FEDRNC, "run", f"--out={out}", *arguments]
    with running(command, os.environ | (environment or {}), subprocess.PIPE) as cli:
        wait_for(lambda: rounds_done(out) >= done or cli.poll() is not None)
        assert cli.poll() is None, cli.stdout.read()
        started = family(cli)[1:]
        yield cli
        wait_for(lambda: not any(map(is_alive, started)), seconds=20)


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


@contextmanager
def suspended(process):
    """Hold a process and its descendants still."""
    processes = family(process)
    try:
        for one in processes:
            with suppress(psutil.NoSuchProcess):
                one.suspend()
        yield
    finally:
        for one in processes:
            with suppress(psutil.NoSuchProcess):
                one.resume()


def rounds_done(out):
    log = out / "rounds.jsonl"
    return len(log.read_text().splitlines()) if log.exists() else 0


def result_in(out):
    return json.loads((out / "result.json").read_text())


def descendant(process, program):
    """The one process below this one that runs the program."""
    [found] = [
        child
        for child in psutil.Process(process.pid).children(recursive=True)
        if is_alive(child)
        and any(word.endswith(program) for word in child.cmdline()[:4])
    ]
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def under_a_memory_cap(code, folder):
    """The lines that some code prints, with 500 MB to spend. It can use `folder`."""
    start = f"""
        import resource, psutil, pathlib
        import fedrnc.data_prep.own.check, imagecodecs, openpyxl, pillow_heif, pydicom
        folder = pathlib.Path({str(folder)!r})
        cap = psutil.Process().memory_info().vms + 500 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    """
    command = [sys.executable, "-c", dedent(start) + dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def imports(code, *arguments, status=0):
    """The modules that a new process has loaded by the end of this code."""
    report = "import sys, atexit; atexit.register(lambda: print('\\n', *sys.modules))\n"
    command = [sys.executable, "-c", report + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == status, done.stderr
    return {*done.stdout.splitlines()[-1].split()}
