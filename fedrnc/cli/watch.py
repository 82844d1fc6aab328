"""What `fedrnc run --watch` checks and prints."""

import os
import sys
from functools import partial
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.launch.monitor import plugin_places
from fedrnc.runs.job import Job
from fedrnc.runs.plugins import look_for_plugins
from fedrnc.watch.fit import Order
from fedrnc.watch.notify import command_in, notify
from fedrnc.watch.watcher import Watcher


def watch(
    job: Job, source: str | None, superlink: str | None, every: int, command: str | None
) -> None:
    """Keep the run up to date until a signal stops it, which is its only good end."""
    tell = partial(notify, command=[] if command is None else command_in(command))
    look_for_plugins(plugin_places(source))
    order = Order(job=job, source=source, superlink=superlink)
    try:
        Watcher(order, _server_state() if superlink else None, every, tell).watch()
    except KeyboardInterrupt:
        print("Stopped. The same command continues.", file=sys.stderr)


def _server_state() -> Path:
    if not (home := os.environ.get("FLWR_HOME")):
        raise UserError(
            "--watch: run it on the server's machine, with FLWR_HOME set to the "
            "--state of `fedrnc server`"
        )
    return Path(home).expanduser()
