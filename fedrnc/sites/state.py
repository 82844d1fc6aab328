"""What a site stores between two messages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import AliasChoices, BaseModel, Field

from fedrnc.base import storage
from fedrnc.maths import Array, Arrays, Records
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.sites.ledger import Ledger

STATE = "state.safetensors"
_REPLY, _STORED = "reply:", "stored:"


class Notes(BaseModel):
    """The part of a site's state that is not arrays."""

    site: str
    run: str
    step: int = 0
    task: int = -1  # the federation's
    begun: int = 0  # the site's own tasks
    files: str = ""  # a fingerprint of their samples
    open: bool = False  # whether more is held than the buffers may keep
    classes: list[str] = []
    counters: dict[str, int] = Field(  # the method's own; format 1 has the second name
        default={}, validation_alias=AliasChoices("counters", "memo")
    )
    summary: Summary = Summary()  # of the last reply


@dataclass
class SiteState:
    """A site's ledger, buffers, last reply and its method's records, in one file."""

    notes: Notes
    buffer: Array  # the images of the buffered rows
    ledger: Ledger = field(default_factory=Ledger)
    sent: Records = field(default_factory=dict)  # the last reply's records
    stored: Records = field(default_factory=dict)  # the method's own

    @classmethod
    def new(cls, site: str, run: str, size: int) -> Self:
        """The state before a site's first step. `size` is its images'."""
        return cls(Notes(site=site, run=run), np.zeros((0, size, size, 3), np.uint8))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the state in a folder, and refuse it unless it is whole."""
        path = folder / STATE
        notes, records = storage.load_records(path, Notes)
        sent, stored = (
            {n.removeprefix(mark): r for n, r in records.items() if n.startswith(mark)}
            for mark in (_REPLY, _STORED)
        )
        ledger = _whole_ledger(path, records.get("ledger", {}))
        buffer = records.get("buffer", {}).get("images")
        if buffer is None or len(buffer) != ledger.buffered.sum():
            raise storage.damaged(path, "since its buffer does not fit its ledger")
        return cls(notes, buffer, ledger, sent, stored)

    def save(self, folder: Path) -> None:
        """Replace the state in a folder, atomically."""
        records = {"buffer": {"images": self.buffer}, "ledger": vars(self.ledger)}
        records |= {_REPLY + name: record for name, record in self.sent.items()}
        records |= {_STORED + name: record for name, record in self.stored.items()}
        storage.save_records(folder / STATE, self.notes, records)

    @property
    def reply(self) -> Reply:
        """This is the last step's reply, which a repeated order gets again."""
        return Reply(self.sent, self.notes.summary)


def _whole_ledger(path: Path, columns: Arrays) -> Ledger:
    empty = vars(Ledger())
    if unknown := sorted({*columns} - {*empty}):
        raise storage.too_new(path, f"the ledger's column {unknown[0]!r}")
    if lacking := sorted({*empty} - {*columns}):
        raise storage.damaged(path, f"since its ledger lacks the column {lacking[0]!r}")
    for name, column in columns.items():
        if (column.shape, column.dtype) != (columns["task"].shape, empty[name].dtype):
            raise storage.damaged(path, f"since its ledger's {name!r} does not fit")
    return Ledger(**columns)
