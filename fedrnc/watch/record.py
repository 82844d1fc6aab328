"""What a watcher keeps in the run's folder, so that it can go on after a restart."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from fedrnc.base.errors import UserError
from fedrnc.base.locks import is_held
from fedrnc.storage import write_atomically

HOME = ".watch"  # hidden, so that a new run takes its folder for empty
RECORD, LOCK = f"{HOME}/record.json", f"{HOME}/lock"
Kind = Literal[
    "new-model", "kept-aside", "unchanged", "needs-budget", "waiting", "failed"
]


def now() -> datetime:
    """Return the time, to the second."""
    return datetime.now(UTC).replace(microsecond=0)


class Outcome(BaseModel, frozen=True):
    """One event, as the user's command gets it. docs/unattended.md has the fields."""

    kind: Kind
    time: datetime = Field(default_factory=now)
    run: Path
    text: str
    sites: list[str] = []  # those that had changed, or that it waits for
    model: int | None = None
    accuracy: float | None = None
    warnings: list[str] = []


class Record(BaseModel):
    """Where a watcher stands."""

    format: Literal[1] = 1
    doing: str = "starting"
    asked: str = ""  # a digest of the last command that was carried out
    marks: dict[str, str] = {}  # by site, before the last fit that ended well
    due: bool = True  # whether a fit has begun since then
    model: int | None = None  # the latest that was told of
    faults: list[str] = []  # those that were told of since the last good outcome
    last: Outcome | None = None
    told: bool = True  # whether the user's command has had `last`
    looked: datetime | None = Field(default=None, exclude=True)  # the file's time

    @classmethod
    def load(cls, run: Path) -> Self | None:
        """Read a run's record, if it has a sound one. Without it, a watcher resumes."""
        with suppress(OSError, ValidationError):
            record = cls.model_validate_json((run / RECORD).read_bytes())
            record.looked = datetime.fromtimestamp((run / RECORD).stat().st_mtime, UTC)
            return record
        return None

    def save(self, run: Path) -> None:
        """Store the record. If it is as it was, only the file's time changes."""
        content, path = self.model_dump_json().encode(), run / RECORD
        if path.exists() and path.read_bytes() == content:
            os.utime(path)
        else:
            write_atomically(path, content, private=True)


@contextmanager
def only_watcher(run: Path) -> Iterator[None]:
    """Keep a second watcher away from a run."""
    try:
        lock = FileLock(run / LOCK).acquire(timeout=2)  # `is_watched` takes it briefly
    except Timeout as error:
        raise UserError(f"--watch: {run} is being watched already") from error
    with lock:
        yield


def is_watched(run: Path) -> bool:
    """Whether a watcher is alive."""
    return is_held(run / LOCK)
