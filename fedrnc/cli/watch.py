"""Show a run's progress from Flower's log stream, and keep the rest in a file."""

import re
from collections.abc import Iterable
from typing import IO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from fedrnc.protocol.events import DONE, ERROR, MARK, STARTED, WARNING

COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
OURS = re.compile(rf"INFO\s*:\s*{re.escape(MARK)}(.*)")
STEP = re.compile(r"\[(\d+)/(\d+)\] (.*)")
RUN_ID = re.compile(r"Successfully started run (\d+)")


class Watcher:
    """Collects what the ServerApp said. Flower's exit status does not tell."""

    def __init__(self, log: IO[str]) -> None:
        self.log = log
        self.run_id: str | None = None
        self.folder: str | None = None
        self.error: str | None = None
        self.closing: list[str] = []
        self.last_line = ""
        self.console = Console(
            stderr=True, markup=False, highlight=False, soft_wrap=True
        )
        self._bar = Progress(
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            disable=not self.console.is_terminal,
            refresh_per_second=4,
            speed_estimate_period=600,
        )
        self._task = self._bar.add_task("starting Flower", total=None)

    def follow(self, lines: Iterable[str]) -> None:
        with self._bar:
            for raw in lines:
                line = COLOUR_CODE.sub("", raw)
                if ours := OURS.match(line):
                    self.take(ours[1])
                elif started := RUN_ID.search(line):
                    self.run_id = started[1]
                self.last_line = line.strip(" \n│╭╮╰╯─") or self.last_line
                self.log.write(line)
                self.log.flush()

    def show(self, done: int, total: int, text: str) -> None:
        self._bar.update(self._task, completed=done, total=total, description=text)

    def take(self, line: str) -> None:
        if step := STEP.match(line):
            done, total = int(step[1]), int(step[2])
            self.show(done, total, step[3])
            if self._bar.disable and 10 * done // total > 10 * (done - 1) // total:
                self.console.print(line)
        elif line.startswith(WARNING):
            self.console.print(line.replace(WARNING, "Warning: ", 1), style="yellow")
        elif line.startswith(ERROR):
            self.error = line.removeprefix(ERROR)
        elif line.startswith(DONE):
            self.closing.append(line.removeprefix(DONE))
        elif line.startswith(STARTED):
            self.folder = line.removeprefix(STARTED)
        else:
            self._bar.update(self._task, description=line)
