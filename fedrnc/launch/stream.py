"""Follow Flower's log of a run: our events go to a listener, and the rest to a file."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from fedrnc.base.clock import LONG, clock
from fedrnc.flower import commands
from fedrnc.protocol.events import (
    Event,
    Finished,
    Listener,
    Note,
    RoundEnded,
    Started,
    event_in,
)

AFTERMATH = 60  # seconds after a pause in which a run's end is put down to it
FROM_CHECKPOINT = "carrying on from the last checkpoint"
CARRYING_ON = Note(
    kind="warning",
    text="Flower ended the run, as it does after a computer's sleep; "
    + FROM_CHECKPOINT,
)


def ignore(event: Event) -> None:
    """Ignore an event, for a caller who only wants the outcome."""


class Stream:
    """Follows one submission's log, and remembers how it ended.

    Flower's exit status does not tell.
    """

    def __init__(self, log: IO[str], listener: Listener) -> None:
        self.log, self.listener = log, listener
        self.run_id: str | None = None
        self.started = self.advanced = False  # it has a folder; it has ended a round
        self.error: str | None = None
        self.finished: Finished | None = None
        self.stopped, self.cause = False, ""  # by whoever saw its process end
        self._last_line = self._exception = ""
        self._in_traceback = False
        self._clock, self._began = clock(), time.monotonic()

    def follow(self, lines: Iterable[str]) -> None:
        """Read the lines to their end, and note the run's id when Flower gives it."""
        for line in map(commands.plain, lines):
            if event := event_in(line):
                self.take(event)
            elif line.strip():
                self.run_id = self.run_id or commands.run_id_in(line)
                self._note(line)
                with suppress(OSError):  # a full disk here need not end the run
                    self.log.write(line)
                    self.log.flush()

    def _note(self, line: str) -> None:
        """Remember the last line, and the last exception."""
        self._last_line = line.strip()
        if line.startswith("Traceback (most recent call last)"):
            self._in_traceback = True
        elif self._in_traceback and not line[0].isspace():
            self._in_traceback, self._exception = False, line.strip()

    def take(self, event: Event) -> None:
        """Pass an event to the listener, and keep it if it tells how the run ended."""
        if isinstance(event, Finished):
            self.finished = event
        elif isinstance(event, Started):
            self.started = True
        elif isinstance(event, RoundEnded):
            self.advanced = True
        elif isinstance(event, Note) and event.kind == "error":
            self.error = event.text
        self.listener(event)

    def paused(self) -> bool:
        """Whether this machine has just had a pause long enough to end a run."""
        lately = max(self._began, time.monotonic() - AFTERMATH)
        return self._clock.pause_since(lately) > LONG

    def carrying_on(self) -> Note:
        """Say why the run begins again from its checkpoint."""
        if self.paused():
            return CARRYING_ON
        return Note(kind="warning", text=f"{self._why()}; {FROM_CHECKPOINT}")

    def failure(self) -> str:
        """Say why there is no result."""
        return self.error or f"{self._why()}; see {self.log.name}"

    def _why(self) -> str:
        if self.stopped:
            return "somebody stopped the run, as with `flwr stop`"
        if self._exception and (not self.cause or commands.RAISED in self.cause):
            return f"the server failed with {self._exception}"
        if self.cause or self.run_id:
            return self.cause or "the run ended early"
        return f"Flower: {self._last_line}"
