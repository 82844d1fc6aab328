"""Helpers for tests that start real programs."""

import json
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import psutil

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


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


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
        and any(word.endswith(program) for word in child.cmdline()[:2])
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
