"""What a site's last look at its own folder left for the run to learn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel, TypeAdapter

from fedrnc import storage
from fedrnc.data_prep.own.duplicates import Copies
from fedrnc.maths import Array
from fedrnc.protocol.messages import TaskInfo
from fedrnc.settings.sections import Settings
from fedrnc.site.store.features import KnownFeatures
from fedrnc.site.store.samples import Sample, packed, unpacked
from fedrnc.site.store.state import SiteState
from fedrnc.storage import Table

PLAN = "tasks.safetensors"
KEPT = "kept.safetensors"
_COPIES = TypeAdapter(list[Copies])


class PlanOutline(BaseModel):
    """The part of a plan that every step reads."""

    KIND: ClassVar[str] = "plan"

    root: Path
    settings: Settings
    refits: bool = False  # whether the method begins all tasks anew after a change
    grouped: bool = False  # whether the site says which images belong together
    most_tasks: int | None = None  # that the run will learn
    tasks: list[TaskInfo] = []  # as the server is told
    content: str = ""  # a digest of what a refit learns from, which stays at the site
    revision: str = ""  # what the server is told in its place
    source: str = ""  # a digest of all that the plan was made from
    waits: bool = False  # for the operator's word on gone tasks; no step is taken

    def halted(self) -> Self:
        """Return the outline of a site that waits. The next look plans anew."""
        return self.model_copy(update={"waits": True, "source": ""})


@dataclass
class Plan:
    """The samples of each task that may yet be begun, and the duplicates."""

    outline: PlanOutline
    arrays: dict[str, Array | Table] = field(default_factory=dict)

    @classmethod
    def of(
        cls, outline: PlanOutline, tasks: dict[int, list[Sample]], copies: list[Copies]
    ) -> Self:
        arrays = {str(task): packed(samples) for task, samples in tasks.items()}
        content = np.frombuffer(_COPIES.dump_json(copies), np.uint8)
        return cls(outline, {**arrays, "copies": content})

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*storage.load_parted(folder / PLAN, PlanOutline))

    def save(self, folder: Path) -> None:
        tables = {name: Table.of(array) for name, array in self.arrays.items()}
        storage.save_parted(folder / PLAN, self.outline, tables)

    def samples(self, task: int) -> list[Sample]:
        return unpacked(self.arrays[str(task)]) if str(task) in self.arrays else []

    @property
    def copies(self) -> list[Copies]:
        content = self.arrays.get("copies")
        return [] if content is None else _COPIES.validate_json(content[:].tobytes())


@dataclass
class RetainedSamples:
    """The samples of tasks whose folders are gone. A refit keeps their features.

    While a run starts over, this also holds those of the tasks yet to be begun again.
    """

    samples: list[Sample] = field(default_factory=list)
    features: KnownFeatures = field(default_factory=KnownFeatures)

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not storage.exists(folder / KEPT, _Nothing):
            return cls()
        arrays = storage.load_parted(folder / KEPT, _Nothing)[1]
        samples = unpacked(arrays["samples"])
        return cls(samples, KnownFeatures.of(samples, arrays.get("features")))

    def including(self, state: SiteState) -> "RetainedSamples":
        """Return a copy that also has the state's samples and features."""
        names = {sample[:2] for sample in self.samples}
        more = [s for s in state.samples if s.file and s[:2] not in names]
        return RetainedSamples(
            self.samples + more, self.features | state.features_by_key()
        )

    def only(self, wanted: Callable[[Sample], bool]) -> "RetainedSamples":
        return RetainedSamples([*filter(wanted, self.samples)], self.features)

    def save(self, folder: Path) -> None:
        if not self.samples:
            storage.remove_parted(folder / KEPT)
            return
        tables = {"samples": Table.of(packed(self.samples))}
        if self.features and self.features.table:
            rows = np.array([self.features.rows[one.key] for one in self.samples])
            tables["features"] = self.features.table.take(rows)
        storage.save_parted(folder / KEPT, _Nothing(), tables)


class _Nothing(BaseModel):
    pass
