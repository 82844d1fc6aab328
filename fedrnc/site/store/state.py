"""What a site stores between two messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.base.memory import gc_paused
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.head import LESSON
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary, TaskInfo
from fedrnc.site.store.clusters import CLUSTERS, Clusters
from fedrnc.site.store.features import KnownFeatures
from fedrnc.site.store.ledger import Ledger
from fedrnc.site.store.samples import Sample, columns_of, packed, successors, unpacked
from fedrnc.storage import Table

STATE = "state.safetensors"
EVALUATION = "evaluation"  # the run of a state that only holds a test's verdicts
_REPLY, _STORED = "reply:", "stored:"


class Gain(BaseModel):
    """Balanced accuracy in percent on the site's own classes, with 95% intervals."""

    images: int
    checked: int = 0  # labels in its spot check
    federation: float | None = None  # None if its labels can tell nothing
    interval: tuple[float, float] | None = None
    alone: float | None = None  # of the same method, on the site's own data only
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None


class SiteHeader(BaseModel):
    """The part of a site's state that is not arrays."""

    KIND: ClassVar[str] = "state"

    site: str
    run: str
    fit_number: int = 0
    step: int = 0
    task: int = -1  # the federation's
    begun: int = 0  # the site's own tasks
    files: str = ""  # a fingerprint of their samples, in a benchmark's shard
    tasks: list[TaskInfo] = []  # the begun ones of its own data, as the server was told
    revision: str = ""  # of the plan that its last task was begun from
    unlearned: bool = False  # whether decisions have changed since a task last began
    gain: Gain | None = None
    open: bool = False  # whether more is held than the buffers may keep
    classes: list[str] = []
    width: int | None = None  # of its features, in rows that may go on with tokens
    counters: dict[str, int] = {}  # the method's own
    summary: Summary = Summary()  # of the last reply


@dataclass
class SiteState:
    """A site's ledger, buffers, last reply and its method's records, saved as one."""

    header: SiteHeader
    buffer: Array  # the images of the buffered rows
    ledger: Ledger = field(default_factory=Ledger)
    sent: Records = field(default_factory=dict)  # the last reply's records
    stored: Records = field(default_factory=dict)  # the method's own
    # Own `samples`, with their `columns_of`, and a refit's `features`.
    by_row: dict[str, Array | Table] = field(default_factory=dict)
    _samples: list[Sample] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def new(cls, site: str, run: str, size: int) -> Self:
        """The state before a site's first step. `size` is its images'."""
        return cls(
            SiteHeader(site=site, run=run), np.zeros((0, size, size, 3), np.uint8)
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the state in a folder, and refuse it unless it is whole."""
        path = folder / STATE
        header, contents = storage.load_parted(path, SiteHeader)
        records: dict[str, Any] = storage.nested(contents)
        sent, stored = (
            {n.removeprefix(mark): r for n, r in records.items() if n.startswith(mark)}
            for mark in (_REPLY, _STORED)
        )
        ledger = _whole_ledger(path, records.get("ledger", {}))
        buffer = records.get("buffer", {}).get("images")
        if buffer is None or len(buffer) != ledger.buffered.sum():
            raise storage.damaged(path, "since its buffer does not fit its ledger")
        state = cls(header, buffer, ledger, sent, stored, records.get("rows", {}))
        if "samples" in state.by_row and "groups" not in state.by_row:
            state.by_row |= columns_of(state.samples)
        return state

    def save(self, folder: Path) -> None:
        """Replace the state in a folder, atomically. Only changes are written."""
        records: dict[str, Mapping[str, Array | Table]] = {
            "buffer": {"images": self.buffer},
            "ledger": vars(self.ledger),
        }
        if self.by_row:
            records["rows"] = {name: Table.of(a) for name, a in self.by_row.items()}
        records |= {_STORED + name: record for name, record in self.stored.items()}
        reply = storage.flattened({_REPLY + n: one for n, one in self.sent.items()})
        contents = storage.flattened(records) | reply
        storage.save_parted(folder / STATE, self.header, contents, whole=reply)

    @property
    def samples(self) -> list[Sample]:
        """The samples of own data, one for each of the ledger's rows."""
        if self._samples is None:
            self._samples = unpacked(self.by_row.get("samples", np.zeros(0, np.uint8)))
        return [*self._samples]

    @samples.setter
    def samples(self, samples: list[Sample]) -> None:
        self._samples = [*samples]
        self.by_row |= {"samples": packed(samples), **columns_of(samples)}

    def forget_samples(self) -> None:
        """Free the memory of the unpacked samples, until they are next asked for."""
        self._samples = None

    def features_by_key(self) -> KnownFeatures:
        """The features that a refit has of the site's own images."""
        return KnownFeatures.of(self.samples, self.by_row.get("features"))

    @gc_paused()
    def inherit_verdicts(self, last: "SiteState") -> None:
        """Show the last fit's verdicts on unchanged samples, until this one ends.

        A verdict that names a class which is no more is dropped, as is one that only
        repeats a decision.
        """
        old, new, before, now = last.ledger, self.ledger, last.samples, self.samples
        pairs = [
            (row, place)
            for row, place in successors(before, now).items()
            if before[row].given == now[place].given
        ]
        rows, places = np.array(pairs, int).reshape(-1, 2).T
        new.appeal[places], new.asked[places] = old.appeal[rows], old.asked[rows]
        if CLUSTERS in last.stored:
            self.stored[CLUSTERS] = vars(
                Clusters.among(last.stored).moved(rows, places)
            )
        index = {name: i for i, name in enumerate(self.header.classes)}
        # One more entry, so that NO_CLASS finds itself.
        table = np.array(
            [*(index.get(n, NO_CLASS) for n in last.header.classes), NO_CLASS]
        )
        named = ~old.decided[rows] & ~new.decided[places]
        table[old.given[rows[named]]] = new.given[places[named]]  # they may be renamed
        whole = (table[old.suggested[rows]] == NO_CLASS) == (
            old.suggested[rows] == NO_CLASS
        )
        whole &= table[old.given[rows]] == new.given[places]
        whole &= ~old.decided[rows]
        rows, places = rows[whole], places[whole]
        new.suggested[places] = table[old.suggested[rows]]
        new.rival[places], new.score[places] = table[old.rival[rows]], old.score[rows]
        new.worth[places] = old.worth[rows]
        self.header.gain = last.header.gain

    def withdraw(self, rows: Array) -> None:
        """Erase all that is kept of the samples at `rows`. Their rows remain, empty."""
        if not len(rows):
            return
        ledger, gone = self.ledger, np.isin(np.arange(len(self.ledger.task)), rows)
        self.buffer = self.buffer[~gone[ledger.buffered]]
        ledger.held[gone] = ledger.buffered[gone] = False
        ledger.decide(rows, np.full(len(rows), NO_CLASS))
        pairs = zip(self.samples, gone, strict=True)
        self.samples = [Sample() if erased else one for one, erased in pairs]
        self.stored.pop(LESSON, None)  # so the next fit has no adapter that saw them
        if "features" in self.by_row:
            features = Table.of(self.by_row["features"])
            left = np.where(gone, -1, np.arange(len(gone)))
            self.by_row["features"] = features.take(left)

    @property
    def reply(self) -> Reply:
        """The last step's reply, which a repeated request gets again."""
        return Reply(self.sent, self.header.summary)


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
