"""All that the server knows between two rounds, so that resuming is one load."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import loose, natural
from fedrnc.learning import backbones
from fedrnc.maths import Records
from fedrnc.protocol.events import warn
from fedrnc.protocol.messages import (
    MAX_CLASSES,
    Doubts,
    Habits,
    Hardware,
    LabelCounts,
    Summary,
    TaskInfo,
)
from fedrnc.secure_sum.messages import Unmasking
from fedrnc.settings.architecture import Architecture, Pretrained
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import Values
from fedrnc.strategies.catalogue import refits

CHECKPOINT = "checkpoint.safetensors"


class Member(BaseModel):
    """A site that has joined the run."""

    tasks: list[TaskInfo]
    revision: str = ""  # of its data, if the method refits
    due: int = 0  # how many of its tasks the federation has reached
    answered: int = 0  # what `due` was at its last reply
    last_step: int = 0
    labels: LabelCounts | None = None
    held_out: list[tuple[int, int]] = []  # from its last reply
    spread: list[tuple[int, int, int, int]] = []  # this and the next three as well
    confusions: list[tuple[int, int, int]] = []
    doubts: Doubts | None = None
    habits: Habits | None = None
    hardware: list[Hardware] = []  # all that it has worked on, in this edition

    @property
    def samples(self) -> int:
        """How many it has in the tasks that the federation has reached."""
        return sum(task.samples for task in self.tasks[: self.due])


class Round(BaseModel):
    """One line of the run's log. Tasks and rounds count from 1 here."""

    step: int
    task: int
    phase: str
    round: int
    sites: int = 0
    left_out: dict[str, str] = {}
    samples: int = 0
    loss: float | None = None
    work: int = 0
    seconds: float = 0


class Tested(BaseModel):
    """The test images of one class or one site, and the balanced accuracy on them."""

    right: int
    images: int
    accuracy: float
    interval: tuple[float, float] | None


class Breakdown(BaseModel):
    """A score in detail. Only the last task's is kept."""

    classes: dict[str, Tested] = {}
    sites: dict[str, Tested] = {}  # those whose held-out images it rests on
    absent: list[str] = []  # the sites that missed the closing round
    confusions: list[tuple[str, str, int]] = []  # a label, a prediction, how often


class Score(BaseModel):
    """How things stood at the end of a task."""

    accuracy: dict[str, float]  # by class: the visible ones that have test images
    labels: LabelCounts | None
    interval: tuple[float, float] | None = None  # around their mean
    breakdown: Breakdown | None = None


def _run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class RunState(BaseModel):
    """Where a run stands: the part of a checkpoint that is not arrays."""

    settings: Settings
    simulated: bool
    run: str = Field(default_factory=_run_name)
    pretrained: Pretrained | None = None
    plugin_folders: list[Path] = []  # where a simulation found the user's own methods
    recipe: Values = {}  # what the sites' shards say about the settings left open
    members: dict[str, Member] = {}
    forgotten: dict[str, str] = {}  # the day on which each such site was removed
    fit_number: int = 0  # how often a method that refits has started over
    stale: bool = False  # whether it has to once more
    classes: list[str] = []  # append-only in an edition: these are the head's rows
    visible: list[str] = []
    task_start: int | None = None  # rounds done before the open task, if there is one
    cohort: list[str] | None = None  # the latest task's sites, if its method fixes them
    dropped: list[str] = []  # the sites that left that cohort
    rounds: list[Round] = []
    scores: list[Score] = []
    unmasking: Unmasking | None = None  # the next round's secure sum, once it is masked
    pooled: Summary | None = None  # of the last round's sites, with secure sums
    spent: dict[str, float] = {}  # of the privacy budget, by edition and step
    seconds: float = 0
    bytes_up: int = 0
    bytes_down: int = 0

    @field_validator("settings", mode="before")
    @classmethod
    def _as_it_was(cls, settings: Any) -> Any:
        """A run of format 1 keeps its way to scale images and to make features."""
        if isinstance(settings, dict):
            return settings | {
                "data": {"bits": "format-1"} | settings.get("data", {}),
                "model": {"precision": "float32"} | settings.get("model", {}),
            }
        return settings

    @property
    def architecture(self) -> Architecture:
        return Architecture.of(self.settings, self.pretrained)

    @property
    def task(self) -> int:
        """This is the number of finished tasks, and so the open one's index from 0."""
        return len(self.scores)

    @property
    def step(self) -> int:
        """The number of the round that comes next."""
        return len(self.rounds) + 1

    @property
    def own_data(self) -> bool:
        """Whether the sites that have joined bring their own images."""
        return not self.recipe

    @property
    def merges_case(self) -> bool:
        """Whether class names that differ only in letter case are one class."""
        return self.own_data and not self.settings.data.case_sensitive

    def classes_of(self, tasks: Iterable[TaskInfo]) -> list[str]:
        """The classes that a site's tasks name, as the operator wants them."""
        names = map(Naming(self.settings), (c for task in tasks for c in task.classes))
        return [name for name in names if name]

    def tasks_left(self, member: Member) -> int:
        """Count the site's tasks that are yet to begin, within the setting `tasks`."""
        return max(0, len(member.tasks[: self.settings.tasks]) - member.due)

    def has_tasks_left(self) -> bool:
        """Whether any active site has a task that is yet to begin."""
        return any(map(self.tasks_left, self.active().values()))

    def active(self) -> dict[str, Member]:
        """The members that the settings have not removed."""
        removed = self.settings.federation.removed
        return {name: m for name, m in self.members.items() if name not in removed}

    def reopen_missed_tasks(self) -> None:
        """Count as new again the own tasks of sites that were away for all of them."""
        self.dropped = []
        if self.cohort is not None:  # a change of its sites reopens the task anyway
            return
        everyone_asked = self.settings.federation.per_round is None
        if self.own_data and everyone_asked and self.task_start is None:
            for member in self.members.values():
                member.due = member.answered

    def begin_task(self) -> bool:
        """Move every site that has one on to its next task, and enter its classes."""
        members = self.active()
        moving = [name for name in members if self.tasks_left(members[name])]
        key = loose if self.merges_case else str
        classes = {key(label): label for label in self.classes}
        visible = dict.fromkeys(self.visible)
        for name in sorted(moving, key=natural):
            task = members[name].tasks[members[name].due]
            members[name].due += 1
            for label in (named := self.classes_of([task])) + task.hidden:
                if (known := classes.setdefault(key(label), label)) != label:
                    warn(f"the class {label!r} at {name} is merged with {known!r}")
            visible |= dict.fromkeys(classes[key(label)] for label in named)
        if len(classes) > MAX_CLASSES:
            raise UserError(
                f"the sites have more than the limit of {MAX_CLASSES:,} classes"
            )
        self.classes, self.visible = list(classes.values()), list(visible)
        if moving and not classes:
            later = (self.classes_of(member.tasks) for member in members.values())
            if not (refits(self.settings.method) and any(later)):
                raise UserError(
                    "the first task has no class left; check classes.drop and the "
                    "decisions"
                )
        if moving:
            self.open_task()
        return bool(moving)

    def open_task(self) -> None:
        """Start the phases again, on the tasks that the sites have reached."""
        self.task_start, self.cohort, self.dropped = len(self.rounds), None, []

    def reopen_last_task(self) -> None:
        """Run the last task's phases again, for a score that replaces its own."""
        self.scores.pop()
        self.open_task()

    def start_over(self) -> None:
        """Stand where a new run on today's data would, before its last task.

        The scores of earlier tasks remain as history, and those tasks are not redone.
        """
        self.members = {
            name: Member(tasks=m.tasks, revision=m.revision)
            for name, m in self.members.items()
        }
        self.classes, self.visible, self.cohort, self.dropped = [], [], None, []
        self.unmasking = self.pooled = None
        tasks = max(map(self.tasks_left, self.active().values()), default=0)
        del self.scores[max(tasks - 1, 0) :]
        for _ in self.scores:
            self.begin_task()
        self.fit_number, self.stale, self.task_start = self.fit_number + 1, False, None

    def label_counts(self) -> LabelCounts | None:
        """The sum over the sites, if any of them knows its true labels."""
        if self.pooled:
            return self.pooled.labels
        known = [m.labels.model_dump() for m in self.members.values() if m.labels]
        if not known:
            return None
        return LabelCounts(**{key: sum(one[key] for one in known) for key in known[0]})


@dataclass
class Checkpoint:
    """The run's progress, and the server's records."""

    progress: RunState
    records: Records

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a checkpoint, and give a backbone's weights their names in memory."""
        version, progress, records = storage.versioned_records(
            folder / CHECKPOINT, RunState
        )
        settings, fitting = progress.settings, progress.task_start is not None
        if version < 3 and fitting and not settings.privacy.epsilon:
            progress.stale |= refits(settings.method)  # that fit had other exchanges
        if progress.rounds and "weights" not in records:
            raise storage.damaged(folder / CHECKPOINT, "since it has no weights")
        if progress.architecture.tuned:
            records = backbones.weight_names.in_memory(progress.architecture, records)
            if records:
                backbones.weight_names.check_names(
                    progress.architecture, records["weights"]
                )
        return cls(progress, records)

    def erase(self, sites: Iterable[str]) -> None:
        """Drop these members, and all that was computed while they took part."""
        progress = self.progress
        for name in sites:
            progress.members.pop(name, None)
        progress.rounds, progress.scores = [], []
        progress.seconds = progress.bytes_up = progress.bytes_down = 0
        progress.start_over()
        self.records.clear()

    def save(self, folder: Path) -> None:
        """Replace the checkpoint atomically, under names that outlast upgrades."""
        architecture, records = self.progress.architecture, self.records
        if architecture.tuned:
            records = backbones.weight_names.on_disk(architecture, records)
        storage.save_records(folder / CHECKPOINT, self.progress, records)


def stored_state(folder: Path) -> RunState | None:
    """The progress of the run in a folder, if it holds one."""
    path = folder / CHECKPOINT
    return storage.load(path, RunState)[0] if path.exists() else None
