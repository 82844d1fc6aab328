"""A progress bar, and lines above it, on the standard error."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from fedrnc.base.names import printable


class Display:
    """Without a terminal there is no bar, and `is_live` is false."""

    def __init__(self) -> None:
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
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def show(
        self, text: str, done: int | None = None, total: int | None = None
    ) -> None:
        """Change what the bar says, and how full it is. It appears at first use."""
        self._bar.start()
        self._bar.update(
            self._task, description=printable(text), completed=done, total=total
        )

    def line(self, text: str) -> None:
        """Print a line above the bar, where it stays."""
        self._console.print(printable(text))

    def warn(self, text: str) -> None:
        self._console.print(f"Warning: {printable(text)}", style="yellow")
