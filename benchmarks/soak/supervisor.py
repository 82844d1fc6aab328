"""Restart what ends, as the units in systemd/ do, and find each service's processes."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

import psutil

RESTART_SECONDS, REMOVED = 2, 3
LABEL = "SOAK_SERVICE"  # every descendant inherits it, so it stands in for a cgroup


class Service:
    """A program that is started again whenever it ends, unless its site was removed."""

    def __init__(
        self, name: str, command: Sequence[str], variables: Mapping[str, str], log: Path
    ) -> None:
        self.name, self.starts, self._stopped = name, 0, Event()
        environment = {**os.environ, **variables, LABEL: name}
        self._thread = Thread(
            target=self._keep, args=[command, environment, log], daemon=True
        )
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        """Whether it has ended for good."""
        return not self._thread.is_alive()

    def processes(self) -> list[psutil.Process]:
        """List its live processes, orphans included."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(LABEL) == self.name:
                    found.append(process)
        return found

    def stop(self) -> None:
        """Kill it for good."""
        self._stopped.set()
        while not self.has_ended:
            self._kill_all()
            self._thread.join(0.2)

    def _keep(self, command: Sequence[str], environment: dict, log: Path) -> None:
        while True:
            self.starts += 1
            with log.with_suffix(".out").open("a") as out, log.open("a") as errors:
                streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
                status = subprocess.call(command, env=environment, **streams)
            self._kill_all()
            if status == REMOVED or self._stopped.wait(RESTART_SECONDS):
                return

    def _kill_all(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()


def role_of(process: psutil.Process) -> str:
    """Name a process by its module or its script."""
    words = process.cmdline()
    if "-m" in words[:3]:
        module = words[words.index("-m") + 1]
        return "main" if module == "fedrnc" else module.rpartition(".")[2]
    return Path([*words, "", ""][1]).name
