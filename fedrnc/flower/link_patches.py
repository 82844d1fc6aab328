"""The changes that close a SuperLink to other users, and keep it going for months."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import RLock, Thread
from types import SimpleNamespace
from typing import Any

import uvicorn
from flwr.common.constant import Status
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME
from uvicorn.protocols.http.h11_impl import H11Protocol

from fedrnc.base.processes import is_own_connection
from fedrnc.flower import database
from fedrnc.flower.app_runner import AppRunner
from fedrnc.flower.environment import WORKDIR, flower_home
from fedrnc.flower.fleet import Fleet
from fedrnc.flower.patches import FLEET, RUNTIME, SQL_STORE, SQL_TASKS, SUPERLINK
from fedrnc.storage import write_atomically

ERASE_SECONDS = 3
LONGEST_WAIT = 2**31 - 1  # milliseconds, as SQLite takes them
FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"

log = logging.getLogger("flwr")


def answer_own_user_only() -> None:
    """Have the control port refuse every process of another user.

    A login would not do. The port also hands out the ServerApps' tasks, whose tokens
    Flower puts on a command line that all users can read.
    """

    def run(**options: Any) -> None:
        options["access_log"] = False  # which would have a line for every poll
        uvicorn.run(**options, http=OwnUserOnly)

    SUPERLINK.load().uvicorn = SimpleNamespace(run=run)


class OwnUserOnly(H11Protocol):
    """An HTTP connection that serves only the processes of our own user.

    It asks the system who holds the other end, before it reads a request.
    """

    @cached_property
    def _is_own(self) -> bool:
        ends = [*map(self.transport.get_extra_info, ("peername", "sockname"))]
        # The system's list can skip a connection while others open and close.
        return any(is_own_connection(*ends) for _ in range(3))

    def data_received(self, data: bytes) -> None:
        if self._is_own:
            super().data_received(data)
        elif not self.transport.is_closing():
            log.warning("The control port has refused another user's process.")
            self.transport.write(FORBIDDEN)
            self.transport.close()


def take_turns() -> None:
    """Have requests wait their turn at the database, so that none finds it locked.

    Flower's threads compete for SQLite's lock, even to poll, and fail after 5 seconds.
    """
    store, turn = SQL_STORE.load(), RLock()
    store.SQLITE_PRAGMAS = (*store.SQLITE_PRAGMAS, ("busy_timeout", LONGEST_WAIT))
    flowers_own = store.SqlMixin.session

    @contextmanager
    def session(self: Any) -> Iterator[Any]:
        with turn, flowers_own(self) as opened:
            yield opened

    store.SqlMixin.session = session


def allow_repeats() -> None:
    """Make it safe to repeat a request that has failed, or whose answer was lost."""
    runtime, tasks = RUNTIME.load(), SQL_TASKS.load().SqlCoreState
    pull, store = runtime.pull_messages, tasks.store_object

    def pull_all_or_nothing(request: Any, state: Any, task: Any) -> Any:
        with state.session():  # it marks a reply as delivered, and may then fail
            return pull(request, state, task)

    def store_once(self: Any, run: int, session: str, name: str, part: bytes) -> bool:
        stored = store(self, run, session, name, part)
        return bool(stored or self.object_store.get(name) == part)

    runtime.pull_messages, tasks.store_object = pull_all_or_nothing, store_once


def supervise() -> None:
    """Have a deployment's SuperLink watch over its ServerApps and its sites' keys."""
    link = SUPERLINK.load()
    flowers_own = link.SuperLinkLifespan.startup

    def startup(self: Any) -> None:
        if self.config.database != FLWR_IN_MEMORY_DB_NAME:
            write_atomically(flower_home() / WORKDIR, bytes(Path.cwd()))
            FLEET.load()
            allow_repeats()
            link.FleetServicer = Fleet
            # A ServerApp's death is seen at once, so its silence need mean nothing.
            SQL_TASKS.load().HEARTBEAT_DEFAULT_INTERVAL *= 10**6
            runner = AppRunner(self.state_factory.state(), _app_options(self.config))
            self._start_superexec_if_needed = runner.start
        flowers_own(self)

    link.SuperLinkLifespan.startup = startup


def _app_options(config: Any) -> list[str]:
    trust = f"--root-certificates={config.ssl_ca_certfile}"
    return [
        f"--runtime-api-address={config.host}:{config.port}",
        f"--parent-pid={os.getpid()}",
        trust if config.certificates else "--insecure",
    ]


def erase_old_replies() -> None:
    """Have the database overwrite what it deletes, and keep nothing of ended runs.

    Flower leaves a deleted reply in free pages and in the write-ahead log. It deletes
    an ended run's last messages only if somebody is following that run.
    """
    store, link = SQL_STORE.load(), SUPERLINK.load()
    store.SQLITE_PRAGMAS = (*store.SQLITE_PRAGMAS, ("secure_delete", "ON"))
    flowers_own = link.SuperLinkLifespan.startup

    def startup(self: Any) -> None:
        flowers_own(self)
        if self.config.database != FLWR_IN_MEMORY_DB_NAME:
            arguments = self.state_factory.state(), Path(self.config.database)
            Thread(target=_keep_erasing, args=arguments, daemon=True).start()

    link.SuperLinkLifespan.startup = startup


def _keep_erasing(state: LinkState, path: Path) -> None:
    erased = set[int]()
    while True:
        try:
            ended = {r.run_id for r in state.get_run_info(statuses=[Status.FINISHED])}
            for run in ended - erased:
                state.cleanup_run(run)
            if ended != erased:
                database.forget_old_runs(state)
            erased = ended
            database.empty_log(path)
        except Exception as error:  # as when the disk is full for a while
            log.warning("Old replies could not be erased yet: %s", error)
        time.sleep(ERASE_SECONDS)
