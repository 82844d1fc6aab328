"""A warm process that holds a ClientApp, so that a message pays for no imports.

A simulation has one for each core, and a deployed site has one.
"""

import logging
import multiprocessing
import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from flwr.app import Context, Error, Message
from flwr.supercore.task_identity import TaskIdentity

from fedrnc.base.errors import WorkerLostError
from fedrnc.base.memory import keep_freed_memory
from fedrnc.base.processes import kill_own_group, running_module, when_orphaned
from fedrnc.flower.codes import ErrorCode

# A fork shares what is imported. It is safe only on Linux, and before any thread runs.
PROCESSES: Any = multiprocessing.get_context(
    "fork" if sys.platform == "linux" else "spawn"
)
PIPE_BYTES = 2**22

log = logging.getLogger(__name__)


class Worker(ExitStack):
    """Runs the ClientApp `entry`, with `folder` first on its import path, until closed.

    With `fork`, it shares this process's modules where the system allows that.
    """

    exit_status: Callable[[], int | None]  # None while the process lives
    kill: Callable[[], None]  # which any thread may call

    def __init__(
        self,
        entry: str,
        folder: Path,
        variables: Mapping[str, str] | None = None,
        fork: bool = False,
    ) -> None:
        super().__init__()
        self._pipe, theirs = multiprocessing.Pipe()
        self.enter_context(self._pipe)
        _widen(self._pipe)
        _widen(theirs)
        app, environment = (entry, str(folder)), {**os.environ, **(variables or {})}
        with theirs:
            if fork and PROCESSES.get_start_method() == "fork":
                self._fork(theirs, app, environment)
            else:
                self._start(theirs, app, environment)

    def _fork(
        self, pipe: Connection, app: tuple[str, str], environment: Mapping[str, str]
    ) -> None:
        def serve() -> None:
            self._pipe.close()  # or it would never see its parent end
            os.environ.update(environment)
            _serve(pipe, *app)

        (process := PROCESSES.Process(target=serve)).start()
        self.callback(process.kill)
        self.exit_status, self.kill = lambda: process.exitcode, process.kill

    def _start(
        self, pipe: Connection, app: tuple[str, str], environment: Mapping[str, str]
    ) -> None:
        arguments = [str(pipe.fileno()), *app]
        child = running_module(
            __name__, arguments, environment, pass_fds=[pipe.fileno()]
        )
        process = self.enter_context(child)
        self.exit_status, self.kill = process.poll, process.kill

    def answer(
        self, task_id: int, message: Message, context: Context
    ) -> tuple[Message, Context]:
        """Return the app's reply and its context, or raise WorkerLostError."""
        with suppress(EOFError, OSError):
            self._pipe.send((task_id, message, context))
            while not self._pipe.poll(1):
                if self.exit_status() is not None:  # its own children hold the pipe
                    raise EOFError
            reply, context = self._pipe.recv()
            return reply, context
        raise WorkerLostError("the app's process died")


def _widen(pipe: Connection) -> None:
    """Let a small model pass in one go, as far as the system allows."""
    with suppress(OSError), socket.socket(fileno=os.dup(pipe.fileno())) as end:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PIPE_BYTES)


def enter_task(task_id: int, run_id: int, node_id: int) -> None:
    """Tell Flower which task this process serves. It makes no message outside one."""
    TaskIdentity.task_id, TaskIdentity.run_id = task_id, run_id
    TaskIdentity.node_id = node_id


def _serve(parent: Connection, entry: str, folder: str) -> None:
    sys.path.insert(0, folder)
    keep_freed_memory()
    with parent, suppress(EOFError, ConnectionError):
        while True:
            task_id, message, context = parent.recv()
            enter_task(task_id, context.run_id, context.node_id)
            parent.send((_reply(entry, message, context), context))


def _reply(entry: str, message: Message, context: Context) -> Message:
    """Call the app. An exception's text may name a file, so it stays in the log."""
    failure = Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, "The app cannot be loaded.")
    try:
        app = resolve_name(entry)
        failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "The app failed.")
        if not isinstance(reply := app(message, context), Message):
            raise TypeError(f"{entry} returned no Message")
        return reply
    except Exception:
        log.exception(failure.reason)
        return Message(failure, reply_to=message)


def main(descriptor: str, entry: str, folder: str) -> None:
    """Serve in a new interpreter, over the pipe with this file descriptor."""
    when_orphaned(kill_own_group)
    for name in [name for name in sys.modules if name.split(".")[0] == "fedrnc"]:
        del sys.modules[name]  # the folder may hold another version
    _serve(Connection(int(descriptor)), entry, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
