"""What a deployed run is doing, as a file in the server's state for `fedrnc status`."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from fedrnc.base.errors import UserError, describe
from fedrnc.base.locks import is_held
from fedrnc.pki.identity import server_state
from fedrnc.protocol import events
from fedrnc.protocol.events import Event, Joined, Note, RoundEnded
from fedrnc.storage import write_atomically

ACTIVITY = "activity"  # a folder, with a file for each run
KEPT = 10  # runs


def _now() -> datetime:
    return datetime.now(UTC)


class Dated(BaseModel, frozen=True):
    text: str
    time: datetime = Field(default_factory=_now)


class Activity(BaseModel):
    """A run's latest start or resume. The sites' faults and devices outlast that."""

    format: Literal[1] = 1
    folder: Path
    running: bool = Field(default=False, exclude=True)
    began: datetime | None = None
    ended: datetime | None = None
    failure: str = ""
    doing: str = ""
    round: RoundEnded | None = None
    faults: dict[str, Dated] = {}  # each site's last
    devices: dict[str, Dated] = {}

    @classmethod
    def load(cls, file: Path) -> Self | None:
        running = is_held(file.with_suffix(".lock"))  # first, so that no end is missed
        try:
            activity = cls.model_validate_json(file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        activity.running = running and not activity.ended
        return activity

    def save(self, state: Path) -> None:
        """Write the file. A failure to do so never ends a run."""
        with suppress(OSError, ValueError):
            content = self.model_dump_json(indent=2).encode()
            write_atomically(_file(state, self.folder), content, private=True)

    def take(self, event: Event) -> bool:
        """Note an event, and tell whether it was of interest."""
        match event:
            case Note(kind="status"):
                self.doing = event.text
            case Note(kind="warning", site=str(site)):
                self.faults[site] = Dated(text=event.text.removeprefix(f"{site} "))
            case Joined():
                self.devices[event.site] = Dated(text=event.device)
            case RoundEnded():
                self.doing, self.round = "", event
            case _:
                return False
        return True


def activities(state: Path) -> list[Activity]:
    """List a server's latest runs, the newest first."""
    return [*filter(None, map(Activity.load, _files(state)))]


def announce(state: Path, folder: Path) -> None:
    """Make a run known that has yet to begin."""
    if not _file(state, folder).exists():
        Activity(folder=folder).save(state)


@contextmanager
def recorded(folder: Path) -> Iterator[None]:
    """Record the run in this folder, if `fedrnc server` has started this process."""
    if not (state := server_state()):
        yield
        return
    file, activity = _file(state, folder), Activity(folder=folder, began=_now())

    def listen(event: Event) -> None:
        if activity.take(event):
            activity.save(state)

    with ExitStack() as stack:
        with suppress(OSError):
            if last := Activity.load(file):
                activity.faults, activity.devices = last.faults, last.devices
            lock = FileLock(file.with_suffix(".lock"), mode=0o600)
            stack.enter_context(lock.acquire(timeout=5))
            activity.save(state)
            _prune(state)
        stack.enter_context(events.listening(listen))
        try:
            yield
        except (UserError, OSError) as error:
            activity.failure = describe(error)
            raise
        except BaseException as error:
            failed = isinstance(error, Exception)
            activity.failure = "see the run's log" if failed else "it was stopped"
            raise
        finally:
            activity.ended = _now()
            activity.save(state)


def _file(state: Path, folder: Path) -> Path:
    return state / ACTIVITY / f"{hashlib.sha256(bytes(folder)).hexdigest()[:16]}.json"


def _files(state: Path) -> list[Path]:
    files = (state / ACTIVITY).glob("*.json")
    return sorted(files, key=lambda file: file.stat().st_mtime_ns, reverse=True)


def _prune(state: Path) -> None:
    for file in _files(state)[KEPT:]:
        if not is_held(lock := file.with_suffix(".lock")):
            file.unlink()
            lock.unlink(missing_ok=True)
