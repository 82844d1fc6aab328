"""Keep a ServerApp's line to its SuperLink through a busy spell, to the last word."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Any

from flwr.serverapp import Grid
from flwr.superlink.grid import HttpGrid

from fedrnc.flower.patches import HTTP_GRID
from fedrnc.flower.retries import persevere

LAST_LINE = "The ServerApp has ended.\n"
UPLOAD_SECONDS = 120


@contextmanager
def steady(grid: Grid) -> Iterator[None]:
    """Repeat a deployed grid's failed requests, and see its log off at the end."""
    if not isinstance(grid, HttpGrid):
        yield
        return
    HTTP_GRID.load()
    persevere(grid._retry_invoker)
    # A request that timed out is still carried out, and would race with its repeat.
    grid._runtime_client._client.timeout = None
    try:
        yield
    except Exception:
        _finish_log(grid._runtime_client)
        raise
    _finish_log(grid._runtime_client)


def _finish_log(client: Any) -> None:
    """Wait until the SuperLink has all that was printed. Flower waits for a second."""
    push, arrived = client.PushLogs, Event()

    def noting(request: Any) -> Any:
        response = push(request)
        if LAST_LINE in request.logs:
            arrived.set()
        return response

    client.PushLogs = noting
    sys.stdout.write(LAST_LINE)
    arrived.wait(UPLOAD_SECONDS)
