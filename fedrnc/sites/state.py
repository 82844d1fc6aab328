"""What a site stores between two messages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from fedrnc.base import storage
from fedrnc.maths import Array, Records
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
    memo: dict[str, int] = {}  # the method's own
    summary: Summary = Summary()  # of the last reply


@dataclass
class SiteState:
    notes: Notes
    buffer: Array  # the images of the buffered rows
    ledger: Ledger = field(default_factory=Ledger)
    sent: Records = field(default_factory=dict)  # the last reply's records
    stored: Records = field(default_factory=dict)  # the method's own

    @classmethod
    def new(cls, site: str, run: str, size: int) -> Self:
        return cls(Notes(site=site, run=run), np.zeros((0, size, size, 3), np.uint8))

    @classmethod
    def load(cls, folder: Path) -> Self:
        notes, arrays = storage.load(folder / STATE, Notes)
        records = storage.unpack(arrays)
        sent, stored = (
            {n.removeprefix(mark): r for n, r in records.items() if n.startswith(mark)}
            for mark in (_REPLY, _STORED)
        )
        ledger = Ledger(**records["ledger"])
        return cls(notes, records["buffer"]["images"], ledger, sent, stored)

    def save(self, folder: Path) -> None:
        records = {"buffer": {"images": self.buffer}, "ledger": vars(self.ledger)}
        records |= {_REPLY + name: record for name, record in self.sent.items()}
        records |= {_STORED + name: record for name, record in self.stored.items()}
        storage.save(folder / STATE, self.notes, storage.pack(records))

    @property
    def reply(self) -> Reply:
        return Reply(self.sent, self.notes.summary)
