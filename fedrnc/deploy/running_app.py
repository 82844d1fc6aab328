"""The app that a site is running: its unpacked code, and the worker that holds it."""

import logging
import shutil
import time
from pathlib import Path

from flwr.app import Error

from fedrnc.base.errors import WorkerLostError
from fedrnc.base.processes import Child
from fedrnc.deploy.app_code import AppCode
from fedrnc.flower.codes import ErrorCode
from fedrnc.flower.runtime import Outcome, Task
from fedrnc.flower.worker import Worker

RUNNING = "code.running"
IDLE_SECONDS = 300

log = logging.getLogger(__name__)


class RunningApp:
    """Starts a worker when needed, for one bundle's code.

    The installed FedRNC's serves run after run. Any other code's serves only one.
    """

    def __init__(self, state: Path) -> None:
        self._folder = state / RUNNING
        self._worker: Worker | None = None
        self._serves = 0, ""  # the run's id, and the code's digest
        self._used = 0.0

    @property
    def warm(self) -> bool:
        return self._worker is not None

    def answer(self, code: AppCode, task: Task) -> Outcome:
        """Return the app's reply, and the context as the app has left it."""
        worker = self._worker_for(code, task.context.run_id)
        try:
            reply, context = worker.answer(task.id, task.message, task.context)
        except WorkerLostError:
            self.release()
            log.error(
                "The app's process died with status %s, perhaps for want of memory. "
                "The next message starts a new one.",
                worker.exit_status(),
            )
            failure = Error(ErrorCode.CLIENT_APP_CRASHED, "The app's process died.")
            return failure, task.context
        self._used = time.monotonic()
        return reply.error if reply.has_error() else reply.content, context

    def end_with(self, node: Child) -> None:
        """Wait for the SuperNode's end, and then end a step that has nowhere to go."""
        node.wait()
        if worker := self._worker:
            worker.kill()

    def release_if_idle(self) -> None:
        """Release a worker that has had no message for `IDLE_SECONDS`."""
        if self.warm and time.monotonic() - self._used > IDLE_SECONDS:
            self.release()

    def release(self) -> None:
        """End the worker, and delete its code."""
        if self._worker:
            self._worker.close()
        self._worker = None
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def _worker_for(self, code: AppCode, run_id: int) -> Worker:
        worker, serves = self._worker, (0 if code.is_installed else run_id, code.digest)
        if not worker or self._serves != serves or worker.exit_status() is not None:
            self.release()
            code.extract(self._folder)
            self._worker = worker = Worker(code.entry, self._folder)
            self._serves = serves
        return worker
