"""One warm process for a site's ClientApp, so that a message pays for no imports."""

import logging
import shutil
import time
from contextlib import ExitStack
from multiprocessing import Pipe
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from fedrnc.deploy import children
from fedrnc.deploy.app_code import AppCode

RUNNING = "code.running"
IDLE_SECONDS = 300

log = logging.getLogger(__name__)


class Worker:
    """Its process serves one run with one bundle's code, and starts when needed."""

    def __init__(self, state: Path) -> None:
        self._folder = state / RUNNING
        self._held = ExitStack()
        self._serves: tuple[int, str] | None = None
        self._used = 0.0

    @property
    def warm(self) -> bool:
        return self._serves is not None

    def answer(
        self, code: AppCode, task: int, message: Message, context: Context
    ) -> tuple[RecordDict | Error, Context]:
        """Return the app's reply, and the context as the app has left it."""
        serves = context.run_id, code.digest
        if self._serves != serves or self._process.poll() is not None:
            self._start(code)
            self._serves = serves
        try:
            self._pipe.send((task, message, context))
            while not self._pipe.poll(1):
                if self._process.poll() is not None:  # its own children hold the pipe
                    raise EOFError
            reply, context = self._pipe.recv()
        except (EOFError, OSError):
            self.release()
            log.error(
                "The app's process died with status %s, perhaps for want of memory. "
                "The next message starts a new one.",
                self._process.returncode,
            )
            reply = Error(ErrorCode.CLIENT_APP_CRASHED, "The app's process died.")
        self._used = time.monotonic()
        return reply, context

    def release_if_idle(self) -> None:
        if self.warm and time.monotonic() - self._used > IDLE_SECONDS:
            self.release()

    def release(self) -> None:
        self._serves = None
        self._held.close()
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def _start(self, code: AppCode) -> None:
        self.release()
        code.extract(self._folder)
        ours, theirs = Pipe()
        self._pipe = self._held.enter_context(ours)
        with theirs:
            arguments = [str(theirs.fileno()), str(self._folder), code.entry]
            self._process = children.start(
                "fedrnc.deploy.app_host", arguments, keep=[theirs.fileno()]
            )
        self._held.callback(children.stop, self._process)
