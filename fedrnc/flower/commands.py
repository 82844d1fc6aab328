"""Read a run's log as Flower and Ray print it."""

import re

from click import unstyle

ACCEPTED = "Successfully started run "  # as `flwr run --stream` says, before the id
RAISED = "ServerApp failed with exception"  # begins the cause in a run's status
RAY_WORKER = re.compile(r"^\(\w+ pid=\d+[^)]*\) ")  # in front of a worker's line


def plain(line: str) -> str:
    """Return a line of the log as it was printed: without colours or Ray's prefix."""
    return RAY_WORKER.sub("", unstyle(line))


def run_id_in(line: str) -> str | None:
    """Return the run's id, if this is the line that announces it."""
    found = re.search(rf"{ACCEPTED}(\d+)", line)
    return found[1] if found else None
