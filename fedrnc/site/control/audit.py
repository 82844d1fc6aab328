"""A deployed site's log of every message and reply: one JSON line each, appended."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from fedrnc.protocol import plain_words
from fedrnc.site.control.budget import Budget

LOG = "messages.jsonl"
CONTENTS = "fedrnc contents"  # its key in a context's state, on the way to the log


class Part(BaseModel):
    """A header or a record, without its values."""

    bytes: int
    sha256: str
    shapes: dict[str, int] | None = None  # how many arrays have each, as "64x3"


class Item(BaseModel, frozen=True):
    """One kind of thing in a reply, as its method or the protocol words it."""

    words: str
    noise: Literal["blur", "budget"] | None = None


class Contents(BaseModel):
    """What a reply holds, under any masks. The app says so, since only it can know."""

    header: dict[str, Item] = {}  # the fields that are not empty
    records: dict[str, Item] = {}
    method: str | None = None  # this and the rest are for a step
    fit: int | None = None
    images: int | None = None  # all that the site has taken into the run or the fit
    used: int | None = None  # by the method's own count
    summands: int | None = None  # the fewest sites whose total can be unmasked
    budget: Budget | None = None  # that the site holds the reply to
    cautions: list[str] = []


class Entry(BaseModel):
    format: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    way: Literal["in", "out"]
    message: str  # the start of Flower's id for the server's message
    type: str
    run: str  # as the header names it, or else Flower's number
    phase: str | None = None
    code: str | None = None  # the digest of what answered, unless the installed app did
    header: Part | None = None
    records: dict[str, Part] = {}
    error: str | None = None  # all that the server was told instead of a reply
    contents: Contents | None = None  # other code and earlier releases give none

    @property
    def size(self) -> int:
        return sum(part.bytes for part in [self.header, *self.records.values()] if part)


def header_items(kind: str, header: Mapping[str, Any]) -> dict[str, Item]:
    """Describe the fields that say something, in a reply of this kind."""
    words = plain_words.REPLIES[kind].fields if kind in plain_words.REPLIES else {}
    return {
        name: Item(words=words.get(name, ""))
        for name, value in header.items()
        if _tells(value) or len(header) == 1
    }


def _tells(value: object) -> bool:
    """Whether a field is filled in. A secure sum pads an unused table with zeros."""
    if isinstance(value, list):
        return any(any(row) if isinstance(row, list | tuple) else True for row in value)
    return bool(value) or value is False


def append_unasked(state: Path, kind: str, told: BaseModel) -> None:
    """Log what the site is about to tell the server outside any run."""
    text = told.model_dump_json().encode()
    entry = Entry(
        way="out",
        message="",
        type=kind,
        run="",
        header=Part(bytes=len(text), sha256=hashlib.sha256(text).hexdigest()),
        contents=Contents(header=header_items(kind, told.model_dump())),
    )
    append(state, entry)


def append(state: Path, entry: Entry) -> None:
    """Append an entry to the log. It is on the disk when this returns."""
    line = entry.model_dump_json(exclude_none=True).encode() + b"\n"
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
    with os.fdopen(os.open(state / LOG, flags, 0o600), "a+b") as file:
        if end := file.seek(0, os.SEEK_END):
            file.seek(end - 1)
            line = line if file.read(1) == b"\n" else b"\n" + line  # after a torn one
        file.write(line)
        file.flush()
        os.fsync(file.fileno())


def entries(state: Path) -> Iterator[Entry | None]:
    """Yield the log's entries in order, with None for a line that cannot be read."""
    with (state / LOG).open("rb") as file:
        for line in file:
            try:
                yield Entry.model_validate_json(line)
            except ValidationError:
                yield None


def summary(state: Path) -> dict[str, Any]:
    """Summarise the log, as `fedrnc status --json` prints it."""
    counts, records, errors = Counter[str](), Counter[str](), Counter[str]()
    runs, first, last = Counter[str](), None, None
    for entry in entries(state):
        counts[entry.way if entry else "unreadable"] += 1
        if entry is None:
            continue
        first, last = first or entry.time, entry.time
        counts[f"bytes {entry.way}"] += entry.size
        if entry.way == "in":
            runs[entry.run] += 1
        elif entry.error is None:
            records.update([*entry.records])
        else:
            errors[entry.error] += 1
    return {
        "first": first and first.isoformat(timespec="seconds"),
        "last": last and last.isoformat(timespec="seconds"),
        "messages": counts["in"],
        "replies": counts["out"],
        "bytes_in": counts["bytes in"],
        "bytes_out": counts["bytes out"],
        "runs": runs,
        "records_sent": records,
        "errors": errors,
        "unreadable": counts["unreadable"],
    }
