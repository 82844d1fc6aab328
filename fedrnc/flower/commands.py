"""Call the command `flwr`, and read what it prints."""

import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from click import unstyle

from fedrnc.base.processes import Child, running

ACCEPTED = "Successfully started run "  # all that `flwr run --stream` says of the id
FAILED, STOPPED = "finished:failed", "finished:stopped"  # two of a run's statuses
RAY_WORKER = re.compile(r"^\(\w+ pid=\d+[^)]*\) ")  # in front of a worker's line


def submitted(
    app: Path, arguments: Sequence[str], environment: Mapping[str, str]
) -> AbstractContextManager[Child]:
    """Hand an app to `flwr run`, whose output is then the run's log."""
    command = ["flwr", "run", str(app), *arguments, "--stream"]
    return running(command, environment, subprocess.PIPE)


def status(run_id: str, superlink: str, environment: Mapping[str, str]) -> str | None:
    """Return a run's status, or None if the SuperLink cannot be asked."""
    command = ["flwr", "ls", superlink, f"--run-id={run_id}", "--format=json"]
    done = subprocess.run(command, env=environment, capture_output=True)
    try:
        return str(json.loads(done.stdout)["runs"][0]["status"])
    except (ValueError, LookupError):
        return None


def stop(
    run_id: str, superlink: str, environment: Mapping[str, str], log: IO[str]
) -> None:
    """Have the SuperLink end a run."""
    with running(["flwr", "stop", run_id, superlink], environment, log) as process:
        process.wait()


def plain(line: str) -> str:
    """Return a line of the log as it was printed: without colours or Ray's prefix."""
    return RAY_WORKER.sub("", unstyle(line))


def run_id_in(line: str) -> str | None:
    """Return the run's id, if this is the line that announces it."""
    found = re.search(rf"{ACCEPTED}(\d+)", line)
    return found[1] if found else None


def unboxed(line: str) -> str:
    """Return a line without the box that Flower draws around an error."""
    return line.strip(" \n│╭╮╰╯─")
