"""Follow Flower's log of a run: our events go to a listener, and the rest to a file."""

import time
from collections.abc import Callable, Iterable
from typing import IO

from click import unstyle

from fedrnc.base import progress
from fedrnc.protocol.events import Event, Finished, Note, Started, event_in

Listener = Callable[[Event], None]
ACCEPTED = "Successfully started run "  # all that `flwr run --stream` says of the id


def ignore(event: Event) -> None:
    """The listener of a caller who only wants the outcome."""


class Stream:
    """Remembers how the run ended, which Flower's exit status does not tell."""

    def __init__(self, log: IO[str], listener: Listener) -> None:
        self.log, self.listener = log, listener
        self.run_id: str | None = None
        self.accepted = 0.0  # when it got its id, by the wall clock
        self.started = False
        self.error: str | None = None
        self.finished: Finished | None = None
        self._last_line = ""

    def follow(self, lines: Iterable[str]) -> None:
        """Read the lines to their end, and note the run's id when Flower gives it."""
        for line in map(unstyle, lines):
            if event := event_in(line):
                self.take(event)
            elif progress.MARK in line:  # Ray puts its worker's name in front
                text = line.partition(progress.MARK)[2].strip()
                self.listener(Note(kind="status", text=f"a site is {text}"))
            elif line.strip():
                if self.run_id is None and ACCEPTED in line:
                    self.run_id = line.partition(ACCEPTED)[2].split()[0]
                    self.accepted = time.time()
                self._last_line = line.strip(" \n│╭╮╰╯─") or self._last_line
                self.log.write(line)
                self.log.flush()

    def take(self, event: Event) -> None:
        """Pass an event to the listener, and keep it if it tells how the run ended."""
        if isinstance(event, Finished):
            self.finished = event
        elif isinstance(event, Started):
            self.started = True
        elif isinstance(event, Note) and event.kind == "error":
            self.error = event.text
        self.listener(event)

    def failure(self) -> str:
        """Why there is no result."""
        cause = "the run ended early" if self.run_id else f"Flower: {self._last_line}"
        return self.error or f"{cause}; see {self.log.name}"
