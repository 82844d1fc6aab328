"""The changes that close a SuperLink to other users, and erase the sites' replies."""

import logging
import time
from functools import cached_property, partial
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from typing import Any

import uvicorn
from flwr.common.constant import Status
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME
from uvicorn.protocols.http.h11_impl import H11Protocol

from fedrnc.base.processes import is_own_connection
from fedrnc.flower import database
from fedrnc.flower.patches import SQL_STORE, SUPERLINK

ERASE_SECONDS = 3
FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"

log = logging.getLogger("flwr")


def answer_own_user_only() -> None:
    """Have the control port refuse every process of another user.

    A login would not do. The port also hands out the ServerApps' tasks, whose tokens
    Flower puts on a command line that all users can read.
    """
    run = partial(uvicorn.run, http=OwnUserOnly)
    SUPERLINK.load().uvicorn = SimpleNamespace(run=run)


class OwnUserOnly(H11Protocol):
    """An HTTP connection that serves only the processes of our own user.

    It asks the system who holds the other end, before it reads a request.
    """

    @cached_property
    def _is_own(self) -> bool:
        ends = map(self.transport.get_extra_info, ("peername", "sockname"))
        return is_own_connection(*ends)

    def data_received(self, data: bytes) -> None:
        if self._is_own:
            super().data_received(data)
        elif not self.transport.is_closing():
            log.warning("The control port has refused another user's process.")
            self.transport.write(FORBIDDEN)
            self.transport.close()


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
            for run in state.get_run_info(statuses=[Status.FINISHED]):
                if run.run_id not in erased:
                    state.cleanup_run(run.run_id)
                    erased.add(run.run_id)
            database.empty_log(path)
        except Exception as error:  # as when the disk is full for a while
            log.warning("Old replies could not be erased yet: %s", error)
        time.sleep(ERASE_SECONDS)
