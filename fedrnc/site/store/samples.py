"""A site's own images as samples, and how they differ from one look to the next."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from fedrnc.base.memory import gc_paused
from fedrnc.maths import Array, Arrays
from fedrnc.storage import Table


class Sample(NamedTuple):
    """One file. Class names are the site's own, before any `classes.rename`."""

    file: str = ""  # its path from the site's folder; empty once it is withdrawn
    task: str = ""
    given: str = ""  # empty if it came without a label
    digest: str = ""  # of its bytes; empty if they are unknown
    key: str = ""  # of its pixels
    decision: str | None = None  # a person's label, or "" to leave the file out
    held_out: bool = False
    group: int = 0  # shared by near-duplicates, one scene's shots, or a patient's
    kept: bool = False  # by `fedrnc keep`, after all its task's images went
    owner: int = 0  # shared by a patient's or the like, if the site declares groups

    @property
    def label(self) -> str:
        """The label that people gave it, or "" if it has none or is left out."""
        return self.given if self.decision is None else self.decision

    @property
    def unlabelled(self) -> bool:
        """Whether it still waits for its first label."""
        return bool(self.file) and not self.given and self.decision is None


CHUNK = 2**14  # samples that are copied at once


@gc_paused()
def packed(samples: list[Sample]) -> Array:
    """Pack samples as bytes, which a step that needs no file name can leave unread.

    No owner takes no room, so that a stored run's digests of these bytes still hold.
    """
    content = bytearray(b"[")
    for start in range(0, len(samples), CHUNK):
        some = [s[: None if s.owner else -1] for s in samples[start : start + CHUNK]]
        content += b"," * bool(start) + to_json(some)[1:-1]
    content += b"]"
    return np.frombuffer(content, "u1")


def unpacked(content: Array | Table) -> list[Sample]:
    """Undo `packed`."""
    with gc_paused():
        samples: list[Any] = from_json(content[:].tobytes() or b"[]")
        for row, fields in enumerate(samples):  # in place, since they may be many
            samples[row] = Sample(*fields)
    return samples


def columns_of(samples: list[Sample]) -> Arrays:
    """Return what a method may ask of the samples, each as (samples,)."""
    return {
        "groups": np.fromiter((one.group for one in samples), np.int64),
        "owners": np.fromiter((one.owner for one in samples), np.int64),
        "relabelled": np.fromiter((one.label != one.given for one in samples), bool),
    }


def tail(file: str) -> str:
    """Return the path below its task's folder, to find a file that has no digest."""
    return "/" + file.partition("/")[2]


def successors(before: Sequence[Sample], now: Sequence[Sample]) -> dict[int, int]:
    """Find the new place of each earlier sample whose file is still there or moved."""
    if not before:
        return {}
    places, found = defaultdict[str, dict[str, int]](dict), {}
    for i, new in enumerate(now):
        places[new.task][new.file] = i
    for row, old in enumerate(before):
        place = places[old.task].get(old.file)
        if place is not None and old.digest in ("", now[place].digest):
            found[row] = place
    lost = [row for row, old in enumerate(before) if old.file and row not in found]
    free: dict[str, list[int]] = {_mark(before[row]): [] for row in lost}
    taken = {*found.values()} if lost else set()
    for place in reversed(range(len(now) if lost else 0)):
        if place not in taken:
            for mark in free.keys() & {now[place].digest, tail(now[place].file)}:
                free[mark].append(place)
    for row in lost:
        others = free[_mark(before[row])]
        while row not in found and others:
            if (place := others.pop()) not in taken:
                found[row] = place
                taken.add(place)
    return found


def _mark(sample: Sample) -> str:
    return sample.digest or tail(sample.file)


class Changes(NamedTuple):
    """How many files are not as they were learned, in each way."""

    added: int = 0
    relabelled: int = 0
    moved: int = 0
    deleted: int = 0
    decided: int = 0

    @classmethod
    def between(cls, before: Sequence[Sample], now: Sequence[Sample]) -> "Changes":
        pairs = [(before[i], now[j]) for i, j in successors(before, now).items()]
        return cls(
            added=len(now) - len(pairs),
            relabelled=sum(a.given != b.given for a, b in pairs),
            moved=sum(a.given == b.given and a[:2] != b[:2] for a, b in pairs),
            deleted=sum(bool(sample.file) for sample in before) - len(pairs),
            decided=sum(a.decision != b.decision for a, b in pairs),
        )

    def __str__(self) -> str:
        words = (
            *("new file(s)", "file(s) under another label", "moved file(s)"),
            *("deleted file(s)", "new or withdrawn decision(s)"),
        )
        return ", ".join(f"{n:,} {w}" for n, w in zip(self, words, strict=True) if n)
