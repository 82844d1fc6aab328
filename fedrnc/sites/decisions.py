"""What people decided about a site's files: a log that outlasts runs and moves."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from fedrnc.base import storage
from fedrnc.base.errors import describe
from fedrnc.base.folders import data_folder, keep_private
from fedrnc.sites.samples import Sample, tail

log = logging.getLogger(__name__)

DECISIONS = "decisions.safetensors"
LONG_AGO = datetime.fromtimestamp(0, UTC)


class Decision(BaseModel, frozen=True):
    """One entry of the log. A later one on the same file replaces it."""

    file: str
    label: str | None  # "" leaves the file out, and None withdraws what was decided
    at: datetime = LONG_AGO
    first: str = ""  # the file's path then; `file` follows it
    given: str = ""
    digest: str = ""
    key: str = ""
    twins: tuple[
        str, ...
    ] = ()  # other files with the same bytes, which it is not about


_ENTRIES = TypeAdapter(list[Decision])


class Stored(BaseModel):
    labels: dict[str, str | None] = {}  # format 1: by path, and None leaves a file out


class DecisionLog:
    """It lies in the site's `home`. A simulated site's home ends with its run, so the
    user's data folder has a second copy, under the path of the site's `root`."""

    def __init__(self, home: Path, root: Path | None = None) -> None:
        self.path, self.copy = home / DECISIONS, None
        if root:
            name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]
            self.copy = data_folder() / "decisions" / f"{name}.safetensors"

    def read(self) -> list[Decision]:
        """All entries of both copies, the oldest first."""
        entries = {(e.at, e.first): e for e in _load(self.copy) + _load(self.path)}
        return sorted(entries.values(), key=lambda entry: entry.at)

    @contextmanager
    def editing(self) -> Iterator[list[Decision]]:
        """Yield the entries under a lock, and then store them in both copies."""
        keep_private(self.path.parent)
        with FileLock(self.path.with_suffix(".lock"), mode=0o600):
            yield (entries := self.read())
            _save(self.path, entries)
            try:
                if self.copy and (entries or self.copy.exists()):
                    keep_private(self.copy.parent)
                    _save(self.copy, entries)
            except OSError as error:
                log.warning("Warning: new runs lack the decisions: %s", describe(error))

    def add(self, samples: Sequence[Sample], labels: dict[int, str | None]) -> None:
        """Enter a decision on some of the site's samples, by their rows."""
        with self.editing() as entries:
            latest = entries[-1].at if entries else LONG_AGO
            at = max(datetime.now(UTC), latest + timedelta(microseconds=1))
            copies = _by_digest(samples)
            for row, label in labels.items():
                file, given = samples[row].file, samples[row].given
                entry = Decision(file=file, first=file, given=given, label=label, at=at)
                entries.append(_tied(entry, samples[row], copies))

    def follow(self, samples: Sequence[Sample]) -> list[Decision]:
        """The entries, after tying each to its file as that is now."""
        copies = _by_digest(samples)
        with self.editing() as entries:
            entries[:] = [
                _tied(entry, samples[rows[0]], copies) if rows else entry
                for entry, rows in _located([*entries], samples)
            ]
        return entries

    def erase(self, files: Collection[str]) -> None:
        """Drop all entries on these files."""
        with self.editing() as entries:
            entries[:] = [entry for entry in entries if entry.file not in files]


def in_force(
    entries: Iterable[Decision], samples: Sequence[Sample]
) -> dict[int, Decision]:
    """The decision that holds for each sample that has one, by its row."""
    found = {row: entry for entry, rows in _located(entries, samples) for row in rows}
    return {row: entry for row, entry in found.items() if entry.label is not None}


def _located(
    entries: Iterable[Decision], samples: Sequence[Sample]
) -> Iterator[tuple[Decision, list[int]]]:
    """Each entry with its file's rows, which are several if several tables list it."""
    copies, rows, tails = _by_digest(samples), defaultdict(list), defaultdict(list)
    for row, sample in enumerate(samples):
        rows[sample.file].append(row)
        tails[tail(sample.file)].append(sample.file)
    for entry in entries:
        file: str | None = entry.file
        if not (rows[entry.file] and _is_same(entry, samples[rows[entry.file][0]])):
            file = _moved(entry, copies.get(entry.digest, []))
            if not entry.digest and len(alike := tails[tail(entry.file)]) == 1:
                file = alike[0]
        yield entry, rows[file] if file else []


def _is_same(entry: Decision, sample: Sample) -> bool:
    """Tags may have changed, but another picture under the name is another file."""
    unknown = not (entry.digest and sample.digest)
    return unknown or entry.digest == sample.digest or entry.key == sample.key


def _moved(entry: Decision, copies: list[str]) -> str | None:
    def likeness(file: str) -> int:
        ends = zip(file[::-1], entry.file[::-1], strict=False)
        return len([*takewhile(lambda pair: pair[0] == pair[1], ends)])

    others = [file for file in copies if file not in entry.twins]
    if len(copies) <= len(entry.twins):  # a copy is gone, and it may be this one
        end = entry.file.split("/")[-2:]
        others = [file for file in others if file.split("/")[-2:] == end]
    return max(others, key=likeness, default=None)


def _by_digest(samples: Sequence[Sample]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for sample in samples:
        if sample.digest:
            files[sample.digest].append(sample.file)
    return files


def _tied(entry: Decision, sample: Sample, copies: dict[str, list[str]]) -> Decision:
    twins = tuple(sorted({*copies.get(sample.digest, ())} - {sample.file}))
    known = {"file": sample.file, "digest": sample.digest, "key": sample.key}
    return entry.model_copy(update=known | {"twins": twins})


def _load(path: Path | None) -> list[Decision]:
    if not (path and path.exists()):
        return []
    header, arrays = storage.load(path, Stored)
    old = [
        Decision(file=f, first=f, label=label or "")
        for f, label in header.labels.items()
    ]
    return old + (_ENTRIES.validate_json(arrays["log"].tobytes()) if arrays else [])


def _save(path: Path, entries: list[Decision]) -> None:
    if entries != _load(path):
        content = np.frombuffer(_ENTRIES.dump_json(entries), np.uint8)
        storage.save(path, Stored(), {"log": content}, private=True)
