"""A progress bar, and lines above it, on the standard error."""

import time
from contextlib import ExitStack
from threading import Event, Thread
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from fedrnc.base.names import printable
from fedrnc.protocol import events

SILENCE = 10  # seconds, after which a plain line says what is going on


class Display:
    """A progress bar, with lines printed above it.

    Without a terminal, `is_live` is false, and plain lines stand in for the bar.
    """

    def __init__(self) -> None:
        self._text, self._began = "starting", time.monotonic()
        self._printed, self._stack, self._ended = self._began, ExitStack(), Event()
        self._console = Console(
            stderr=True, markup=False, highlight=False, soft_wrap=True
        )
        self.is_live = self._console.is_terminal
        self._bar = Progress(
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self.is_live,
            refresh_per_second=4,
            speed_estimate_period=600,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        self._stack.enter_context(events.listening(self._show_count))
        if not self.is_live:
            Thread(target=self._break_silences, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._stack.close()
        if self._bar.live.is_started:
            self._bar.stop()

    def _show_count(self, event: events.Event) -> None:
        if isinstance(event, events.Progress):
            self.show(str(event))

    def _break_silences(self) -> None:
        while not self._ended.wait(self._printed + SILENCE - time.monotonic()):
            if (now := time.monotonic()) >= self._printed + SILENCE:
                self.line(f"[{now - self._began:.0f} s] {self._text}")

    def show(
        self, text: str, done: int | None = None, total: int | None = None
    ) -> None:
        """Change what the bar says, and how full it is. It appears at first use."""
        self._text = text
        self._bar.start()
        self._bar.update(
            self._task, description=printable(text), completed=done, total=total
        )

    def line(self, text: str) -> None:
        """Print a line above the bar, where it stays."""
        self._printed = time.monotonic()
        self._console.print(printable(text))

    def warn(self, text: str) -> None:
        self._console.print(f"Warning: {printable(text)}", style="yellow")
