"""Start a SuperLink's ServerApps as its own children, and tell how each has ended.

Flower leaves that to a further process, which nobody restarts, and learns of a
ServerApp's death only from a minute's silence.
"""

import logging
import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread
from typing import Any

from flwr.cli.install import install_from_fab
from flwr.common.config import get_project_dir
from flwr.common.constant import APP_DIR, Status, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TASK_TYPE_TO_COMMAND, TaskType
from flwr.supercore.utils import get_flwr_home
from flwr.superlink.servicer.runtime.runtime_handlers import acquire_task

from fedrnc.base.polling import poll
from fedrnc.base.processes import cause_of_death, kill_tree

RESTARTED = "the server was restarted"
UNFINISHED = [Status.PENDING, Status.STARTING, Status.RUNNING]
LOOK_SECONDS = 0.5
EXIT_SECONDS = 10  # for a process whose task has ended
LAST_BYTES = 4000  # of what a process wrote before its death

log = logging.getLogger("flwr")


class AppRunner:
    """Gives each task a process. `options` tell it how to reach the SuperLink."""

    def __init__(self, state: Any, options: list[str]) -> None:
        self._state, self._options = state, options
        self._apps = get_flwr_home() / APP_DIR
        self._in_use: dict[int, Path] = {}  # each task's unpacked bundle

    def start(self) -> None:
        """End the tasks of an earlier SuperLink, which died with it, and serve."""
        for task in self._state.get_tasks(statuses=UNFINISHED):
            self._state.finish_task(task.task_id, SubStatus.FAILED, RESTARTED)
        shutil.rmtree(self._apps, ignore_errors=True)  # one may be half unpacked
        Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        request = AcquireTaskRequest(supported_task_types=[*TaskType])
        while True:
            try:
                if (acquired := acquire_task(request, self._state)).token:
                    self._begin(acquired.task, acquired.token)
            except Exception as error:  # as when the disk is full for a while
                log.warning("No task can be started yet: %s", error)
            time.sleep(LOOK_SECONDS)

    def _begin(self, task: Any, token: str) -> None:
        program = TASK_TYPE_TO_COMMAND[TaskType(task.type)]
        command = [program, *self._options, f"--token={token}"]
        try:
            self._unpack(task)
        except Exception as error:
            ending = [task.task_id, f"the server cannot unpack the app: {error}", ""]
            Thread(target=self._end, args=ending, daemon=True).start()
        else:
            Thread(target=self._run, args=[task.task_id, command], daemon=True).start()

    def _unpack(self, task: Any) -> None:
        """Keep only the bundles in use. Flower would trust a half-filled folder."""
        [run] = self._state.get_run_info(run_ids=[task.run_id])
        folder = get_project_dir(run.fab_id, run.fab_version, run.fab_hash)
        self._in_use[task.task_id] = folder
        for unused in {*self._apps.glob("*")} - {*self._in_use.copy().values()}:
            shutil.rmtree(unused)
        try:
            if not folder.exists():
                bundle = self._state.get_fab(run.fab_hash)
                install_from_fab(bundle.content, skip_prompt=True)
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _run(self, task: int, command: list[str]) -> None:
        """Run the process in our own group, so that it ends with the SuperLink."""
        try:
            with TemporaryFile() as errors:
                process = subprocess.Popen(
                    command,
                    env=os.environ | {"PYTHONFAULTHANDLER": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,  # it sends the SuperLink a copy
                    stderr=errors,
                )
                try:
                    self._await(task, process)
                finally:
                    if process.poll() is None:
                        kill_tree(process.pid)
                cause = f"the server's process {cause_of_death(process.wait())}"
                errors.seek(max(errors.seek(0, os.SEEK_END) - LAST_BYTES, 0))
                said = errors.read().decode(errors="replace")
        except Exception as error:
            cause, said = f"the server's process could not run: {error}", ""
        self._end(task, cause, said)

    def _await(self, task: int, process: "subprocess.Popen[bytes]") -> None:
        """Wait until the process ends, or ought to have."""
        for _ in poll(soonest=LOOK_SECONDS, latest=LOOK_SECONDS):
            if process.poll() is not None or not self._is_open(task):
                break
        [ended] = self._state.get_tasks(task_ids=[task])
        if ended.status.sub_status != SubStatus.STOPPED:
            any(process.poll() is not None for _ in poll(EXIT_SECONDS))

    def _is_open(self, task: int) -> bool:
        return bool(self._state.get_tasks(task_ids=[task], statuses=UNFINISHED))

    def _end(self, task: int, cause: str, said: str) -> None:
        """Fail a task that is still open, as soon as the database allows it."""
        self._in_use.pop(task, None)
        for _ in poll(soonest=1):
            try:
                if self._is_open(task):
                    log.warning("A run has failed: %s.", cause)
                    self._state.add_task_log(task, f"\n{said}\n")
                    self._state.finish_task(task, SubStatus.FAILED, cause)
                return
            except Exception as error:
                log.warning("A run's end could not be noted yet: %s", error)
