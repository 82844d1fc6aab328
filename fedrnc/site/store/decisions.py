"""What people decided about a site's files: a log that outlasts runs and moves."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from fedrnc import storage
from fedrnc.base.errors import describe
from fedrnc.base.folders import data_folder, keep_private
from fedrnc.site.store.samples import Sample, tail

log = logging.getLogger(__name__)

DECISIONS = "decisions.safetensors"
LONG_AGO = datetime.fromtimestamp(0, UTC)
Topic = Literal["label", "cluster"]


class Decision(BaseModel, frozen=True):
    """One entry of the log. A later one on the same file and topic replaces it.

    On the topic `cluster`, the label "" dismisses the file as a member of an unnamed
    class, and says nothing about its own label.
    """

    file: str  # it follows the file, as do the next three
    digest: str = ""
    key: str = ""
    twins: tuple[str, ...] = ()  # other files with the same bytes
    label: str | None  # "" leaves the file out, and None withdraws what was decided
    before: str | None = None  # the label that it replaced
    first: str = ""  # the file's path then
    given: str = ""
    at: datetime = LONG_AGO  # when it entered the log, which no other batch shares
    by: str = ""
    made: datetime | None = None  # when the person decided, if that was elsewhere
    source: str = ""  # the browser that it was made in
    topic: Topic = "label"


_ENTRIES = TypeAdapter(list[Decision])


class LogHeader(BaseModel):
    """The log's header is empty, since its entries are an array of JSON."""

    KIND: ClassVar[str] = "decisions"


class _Rows:
    """The rows that have each name. Nearly all names have one, which needs no list."""

    def __init__(self, names: Iterable[str]) -> None:
        self._first, self._more = dict[str, int](), defaultdict[str, list[int]](list)
        for row, name in enumerate(names):
            if name and self._first.setdefault(name, row) != row:
                self._more[name].append(row)

    def __getitem__(self, name: str) -> list[int]:
        first = self._first.get(name)
        return [] if first is None else [first, *self._more.get(name, ())]

    def has_several(self, name: str) -> bool:
        return name in self._more


class Files:
    """Finds the samples that decisions are about."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples

    def rows_of(self, entry: Decision) -> list[int]:
        """Find the rows of an entry's file: several, if several tables list it."""
        rows = self._rows[entry.file]
        if rows and _is_same(entry, self.samples[rows[0]]):
            return rows
        if entry.digest:
            return self._rows[_moved(entry, self._copies(entry.digest))]
        alike = self._tails[tail(entry.file)]
        return self._rows[self.samples[alike[0]].file] if len(alike) == 1 else []

    def named(self, file: str) -> int | None:
        """The row of the sample with this path, if the site has one."""
        return next(iter(self._rows[file]), None)

    def has_copies(self, digest: str) -> bool:
        return self._digests.has_several(digest)

    def tied(self, entry: Decision, row: int) -> Decision:
        """The entry, with all that identifies this sample's file."""
        file, _, _, digest, key, *_ = self.samples[row]
        twins = tuple(sorted({*self._copies(digest)} - {file}))
        known = {"file": file, "digest": digest, "key": key, "twins": twins}
        return entry.model_copy(update=known)

    def latest(
        self, entries: Iterable[Decision], topic: Topic = "label"
    ) -> dict[int, Decision]:
        """The last entry of a topic on each sample that has one, by its row."""
        return {r: e for e in entries if e.topic == topic for r in self.rows_of(e)}

    def in_force(
        self, entries: Iterable[Decision], topic: Topic = "label"
    ) -> dict[int, Decision]:
        """The `latest` entries by row, without the withdrawals."""
        latest = self.latest(entries, topic)
        return {row: entry for row, entry in latest.items() if entry.label is not None}

    def _copies(self, digest: str) -> list[str]:
        return [self.samples[row].file for row in self._digests[digest]]

    @cached_property
    def _rows(self) -> _Rows:
        return _Rows(sample.file for sample in self.samples)

    @cached_property
    def _digests(self) -> _Rows:
        return _Rows(sample.file and sample.digest for sample in self.samples)

    @cached_property
    def _tails(self) -> _Rows:
        return _Rows(sample.file and tail(sample.file) for sample in self.samples)


class DecisionLog:
    """The log of a site's decisions.

    It lies in the site's state. A simulated site's state ends with its run, so the
    user's data folder has a second copy, under the path of the site's `root`.
    """

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self.path, self.copy = folder / DECISIONS, None
        self._seen: dict[Path, tuple[tuple[int, ...], list[Decision]]] = {}
        if root:
            name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]
            self.copy = data_folder() / "decisions" / f"{name}.safetensors"

    def read(self) -> list[Decision]:
        """All entries of both copies, the oldest first."""
        both = self._load(self.copy) + self._load(self.path)
        entries = {(entry.at, entry.first, entry.topic): entry for entry in both}
        return sorted(entries.values(), key=lambda entry: entry.at)

    @contextmanager
    def editing(self) -> Iterator[list[Decision]]:
        """Yield the entries under a lock, and then store them in both copies."""
        keep_private(self.path.parent)
        with FileLock(self.path.with_suffix(".lock"), mode=0o600):
            yield (entries := self.read())
            self._save(self.path, entries)
            try:
                if self.copy and (entries or self.copy.exists()):
                    keep_private(self.copy.parent)
                    self._save(self.copy, entries)
            except OSError as error:
                log.warning("Warning: new runs lack the decisions: %s", describe(error))

    def follow(self, files: Files) -> list[Decision]:
        """Tie each entry to its file as that is now, and return the entries."""
        with self.editing() as entries:
            for place, entry in enumerate(entries):
                if rows := files.rows_of(entry):
                    entries[place] = files.tied(entry, rows[0])
        return entries

    def erase(self, files: Collection[str]) -> None:
        """Drop all entries on these files."""
        with self.editing() as entries:
            entries[:] = [entry for entry in entries if entry.file not in files]

    def _load(self, path: Path | None) -> list[Decision]:
        if not (path and storage.exists(path, LogHeader)):
            return []
        if self._seen.get(path, [None])[0] != (stamp := _stamp(path)):
            content = storage.load(path, LogHeader)[1].get("log")
            if content is None:
                raise storage.damaged(path)
            self._seen[path] = stamp, _ENTRIES.validate_json(content.tobytes())
        return self._seen[path][1]

    def _save(self, path: Path, entries: list[Decision]) -> None:
        if entries != self._load(path):
            content = _ENTRIES.dump_json(entries, exclude_defaults=True)
            storage.save(
                path,
                LogHeader(),
                {"log": np.frombuffer(content, np.uint8)},
                private=True,
            )
            self._seen[path] = _stamp(path), [*entries]


def next_time(entries: Sequence[Decision]) -> datetime:
    """Return the time for the next entry.

    That is now, or just after the last entry if the clock has been set back.
    """
    latest = entries[-1].at if entries else LONG_AGO
    return max(datetime.now(UTC), latest + timedelta(microseconds=1))


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _is_same(entry: Decision, sample: Sample) -> bool:
    """Whether an entry is about this sample's picture.

    Tags may have changed, but another picture under the name is another file.
    """
    unknown = not (entry.digest and sample.digest)
    return unknown or entry.digest == sample.digest or entry.key == sample.key


def _moved(entry: Decision, copies: list[str]) -> str:
    def likeness(file: str) -> int:
        ends = zip(file[::-1], entry.file[::-1], strict=False)
        return len([*takewhile(lambda pair: pair[0] == pair[1], ends)])

    others = [file for file in copies if file not in entry.twins]
    if len(copies) <= len(entry.twins):  # a copy is gone, and it may be this one
        end = entry.file.split("/")[-2:]
        others = [file for file in others if file.split("/")[-2:] == end]
    return max(others, key=likeness, default="")
