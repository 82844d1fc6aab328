"""The one stream of events, from a run or a long step to whoever shows them.

Only Flower's log comes back from a ServerApp. Each event of a run is written there in
words, and for a launcher that asks, once more as a line of JSON.
"""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fedrnc.base.names import printable

MARK = "fedrnc-event "  # starts a line of JSON
AS_JSON = {"events": "json"}  # in a run config, it asks for those lines
log = logging.getLogger("flwr")


class Note(BaseModel, frozen=True):
    """A sentence. A `status` passes, a `notice` stays, and an `error` ends the run."""

    kind: Literal["status", "notice", "warning", "error", "done"]
    text: str
    site: str | None = None  # of a warning: whose fault it tells

    def __str__(self) -> str:
        return self.text if self.kind == "status" else f"{self.kind}: {self.text}"


class Progress(BaseModel, frozen=True):
    """How far a long step has come. Its `percent` is None once it is done."""

    kind: Literal["progress"] = "progress"
    doing: str
    percent: int | None = None

    def __str__(self) -> str:
        return f"{self.doing}: {'done' if self.percent is None else f'{self.percent}%'}"


class Started(BaseModel, frozen=True):
    """The run has started: its folder on the server's machine can now be resumed."""

    kind: Literal["started"] = "started"
    folder: Path

    def __str__(self) -> str:
        return f"running in {self.folder}"


class Joined(BaseModel, frozen=True):
    """A deployed site has joined the run."""

    kind: Literal["joined"] = "joined"
    site: str
    device: str

    def __str__(self) -> str:
        return f"{self.site} has joined, on {self.device}"


class RoundEnded(BaseModel, frozen=True):
    """A round has ended.

    Each number counts from 1, and is followed by how many are expected.
    """

    kind: Literal["round"] = "round"
    step: int
    steps: int
    task: int
    tasks: int
    phase: str
    round: int
    rounds: int
    sites: int
    loss: float | None

    @property
    def place(self) -> str:
        """Where the run stands, as in `task 1/3, train 2/12, 3 sites, loss 0.52`."""
        loss = "" if self.loss is None else f", loss {self.loss:.2f}"
        return (
            f"task {self.task}/{self.tasks}, {self.phase} {self.round}/{self.rounds}, "
            f"{self.sites} sites{loss}"
        )

    def __str__(self) -> str:
        return f"[{self.step}/{self.steps}] {self.place}"


class CellEnded(BaseModel, frozen=True):
    """One of a sweep's runs has ended. `number` is its place among those sent."""

    kind: Literal["cell"] = "cell"
    number: int
    failure: str = ""

    def __str__(self) -> str:
        return f"cell {self.number}: {self.failure or 'done'}"


class ModelMade(BaseModel, frozen=True):
    """A fit has given a new model, which is `current` if it is the one in use."""

    kind: Literal["model"] = "model"
    number: int
    current: bool
    in_use: int
    kept_aside: bool  # by the comparison, whatever a person has done since
    reason: str

    def __str__(self) -> str:
        why = self.reason and f": {self.reason}"
        if self.current:
            return f"model {self.number} is in use{'' if self.kept_aside else why}"
        fate = f"is kept aside{why}" if self.kept_aside else "is the last fit's"
        return f"model {self.number} {fate}; model {self.in_use} stays in use"


class Finished(BaseModel, frozen=True):
    """The run has ended well, with this content of `result.json`."""

    kind: Literal["finished"] = "finished"
    result: dict[str, Any]

    def __str__(self) -> str:
        return "finished"


Event = (
    Note | Progress | Started | Joined | RoundEnded | CellEnded | ModelMade | Finished
)
Listener = Callable[[Event], None]
_listeners: list[Listener] = []
_EVENT = TypeAdapter[Event](Annotated[Event, Field(discriminator="kind")])


def emit(event: Event) -> None:
    """Tell the listeners, and Flower's log. A count goes to the last listener alone."""
    if isinstance(event, Progress):
        listeners = _listeners[-1:]
    else:
        listeners = [*_listeners]
        log.info("fedrnc | %s", printable(str(event)))
    for listener in listeners:
        listener(event)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send this process's events to this listener, for a while."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def say(text: str) -> None:
    """Tell whoever started the run what it is doing now."""
    emit(Note(kind="status", text=text))


def notify(text: str) -> None:
    """Tell whoever started the run something that stays on the screen."""
    emit(Note(kind="notice", text=text))


def warn(text: str, site: str | None = None) -> None:
    """Tell whoever started the run of a problem that does not end it."""
    emit(Note(kind="warning", text=text, site=site))


def event_in(line: str) -> Event | None:
    """The event on a line of Flower's log, if it is one of our lines of JSON."""
    whole = line.startswith(MARK) and line.endswith("\n")  # a stream can break off
    return _EVENT.validate_json(line.removeprefix(MARK)) if whole else None


def print_json(event: Event) -> None:
    """Write an event to the standard output, which Flower streams."""
    # One write, on a line of its own, whatever other threads are printing.
    sys.stdout.write(f"\n{MARK}{json.dumps(event.model_dump(mode='json'))}\n")


def as_json_lines() -> AbstractContextManager[None]:
    """Write each event as a line of JSON, for a while."""
    return listening(print_json)
