"""`comparison.json`: the trials so far, from which a comparison carries on."""

import secrets
import time
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.compare.costs import Costs
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.sections import MAX_CANDIDATES
from fedrnc.settings.values import Values
from fedrnc.strategies.interface.phase import PAIRED

RECORD = "comparison.json"


class Outcome(BaseModel, frozen=True):
    """The totals of a finished trial."""

    day: str = Field(default_factory=lambda: time.strftime("%Y-%m-%d"))
    # By number, a `paired.tally` against each trial that had ended before. Its own is
    # against a model that is never right.
    tallies: dict[int, list[list[float]]]
    changed: list[int]  # those of them in which a site had other data, or no part
    images: int
    fitting: float  # seconds, without the rounds in which sites make their features
    training: float  # those of them in which the backbone was trained
    sent: int  # bytes, by all sites

    @classmethod
    def of(cls, checkpoint: Checkpoint, earlier: list[int]) -> Self:
        history, totals = checkpoint.state.history, checkpoint.records[PAIRED]
        numbers = [*earlier, checkpoint.state.settings.trial.number]
        rounds = history.rounds
        later = [b for a, b in pairwise(rounds) if a.task == b.task]
        return cls(
            tallies={n: totals["counts"][n].tolist() for n in numbers},
            changed=[n for n in earlier if totals["changed"][n]],
            images=max(one.samples for one in rounds),
            fitting=sum(one.seconds for one in later),
            training=sum(one.seconds for one in later if one.loss is not None),
            sent=history.bytes_up,
        )


class Entry(BaseModel):
    """One candidate's trial. The sites know it by its `number`."""

    number: int
    values: Values
    costs: Costs | None = None
    outcome: Outcome | None = None


class Record(BaseModel):
    """A comparison. The sites know it by its `name`."""

    format: Literal[1] = 1
    name: str = Field(default_factory=lambda: secrets.token_hex(8))
    shared: Values
    entries: list[Entry] = []

    @classmethod
    def open(cls, folder: Path, shared: Values) -> Self:
        """Read the folder's comparison, if it has these settings, or begin one."""
        if not (path := folder / RECORD).exists():
            if {one.name for one in folder.glob("[!.]*")} - {RECORD + storage.PARTIAL}:
                raise UserError(f"--out: {folder} is not empty; choose another folder")
            return cls(shared=shared)
        try:
            record = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise storage.damaged(path) from error
        if record.shared != shared and not record.finished:
            return cls(shared=shared)
        for key, value in record.shared.items():
            if shared.get(key) != value:
                raise UserError(
                    f"{key}: the comparison in {folder} began with {value!r}; keep "
                    "that value, or choose another --out"
                )
        return record

    def save(self, folder: Path) -> None:
        storage.write_atomically(folder / RECORD, self.model_dump_json().encode())

    def entry_for(self, values: Values) -> Entry:
        """Find a candidate's entry, or add one."""
        if known := [entry for entry in self.entries if entry.values == values]:
            return known[0]
        if len(self.entries) == MAX_CANDIDATES:
            raise UserError(
                f"--out: a comparison has at most {MAX_CANDIDATES} candidates, with "
                "its earlier ones; choose another folder"
            )
        self.entries.append(Entry(number=len(self.entries), values=values))
        return self.entries[-1]

    @property
    def finished(self) -> list[int]:
        return [entry.number for entry in self.entries if entry.outcome]
