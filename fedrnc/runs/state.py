"""A run's state: its parts, and the changes that span several of them."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from fedrnc.base.names import loose, natural
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.maths import Array
from fedrnc.protocol.messages import LabelCounts, TaskInfo
from fedrnc.runs.parts import (
    ClassTable,
    History,
    Member,
    Membership,
    Part,
    PendingSum,
    Position,
    PrivacyAccount,
)
from fedrnc.settings.architecture import Architecture, Pretrained
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings


def _run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"


class RunState(Part, frozen=True):
    """A run's state: all of a checkpoint that is not arrays."""

    KIND: ClassVar[str] = "checkpoint"

    settings: Settings
    simulated: bool
    run: str = Field(default_factory=_run_name)
    pretrained: Pretrained | None = None
    plugin_folders: Sequence[Path] = ()  # where a simulation found the user's methods
    sites: Membership = Field(default_factory=Membership)
    classes: ClassTable = Field(default_factory=ClassTable)
    position: Position = Field(default_factory=Position)
    history: History = Field(default_factory=History)
    pending: PendingSum = Field(default_factory=PendingSum)
    account: PrivacyAccount = Field(default_factory=PrivacyAccount)

    @property
    def architecture(self) -> Architecture:
        """The network that the server and the sites build."""
        return Architecture.of(self.settings, self.pretrained)

    @property
    def task(self) -> int:
        """The number of finished tasks, and so the open one's index from 0."""
        return len(self.history.scores)

    @property
    def step(self) -> int:
        """The number of the round that comes next."""
        return self.history.last_step + 1

    @property
    def members(self) -> Mapping[str, Member]:
        """All sites that have joined."""
        return self.sites.members

    @property
    def own_data(self) -> bool:
        """Whether the sites bring their own images, and not a benchmark's shards."""
        return not self.sites.recipe

    @property
    def merges_case(self) -> bool:
        """Whether class names that differ only in letter case are one class."""
        return self.own_data and not self.settings.data.case_sensitive

    @property
    def quorum(self) -> float:
        """The share of a round's sites that must reply."""
        return self.settings.federation.quorum or (1 if self.own_data else 0.5)

    def active(self) -> dict[str, Member]:
        """Return the members that the settings have not removed."""
        removed = self.settings.federation.removed
        return {name: m for name, m in self.members.items() if name not in removed}

    def due(self) -> list[str]:
        """List the active sites that have reached a task, in site order."""
        return sorted((n for n, m in self.active().items() if m.due), key=natural)

    def classes_of(self, tasks: Iterable[TaskInfo]) -> list[str]:
        """List the classes that a site's tasks name, as the operator wants them."""
        names = map(Naming(self.settings), (c for task in tasks for c in task.classes))
        return [name for name in names if name]

    def rows_of(self, tasks: Iterable[TaskInfo]) -> Array:
        """Find a site's classes in the table. One that it lacks has -1."""
        names = self.classes_of(tasks)
        return indices(names, self.classes.names, loosely=self.merges_case)

    def tasks_left(self) -> int:
        """Count the tasks that are yet to begin, at the site that has most."""
        return max(map(self._tasks_left, self.active().values()), default=0)

    def label_counts(self) -> LabelCounts | None:
        """Add up the sites' counts, if any of them knows its true labels."""
        if pooled := self.history.pooled:
            return pooled.labels
        counts = (member.summary.labels for member in self.members.values())
        if not (known := [one.model_dump() for one in counts if one]):
            return None
        return LabelCounts(**{key: sum(one[key] for one in known) for key in known[0]})

    def configure(self, settings: Settings) -> None:
        """Take the settings that a resume asks for."""
        self._set(settings=settings)

    def remember_plugins(self, folders: list[Path]) -> None:
        """Note where the plug-ins are, unless that is known."""
        self._set(plugin_folders=self.plugin_folders or folders)

    def begin_task(self) -> None:
        """Move every site that has one on to its next task, and enter its classes."""
        members, key = self.active(), loose if self.merges_case else str
        for name in sorted(members, key=natural):
            if self._tasks_left(members[name]):
                task = members[name].advance()
                self.classes.add(name, self.classes_of([task]), task.hidden, key)
        self.position.open_task(self.history.last_step)

    def reopen_last_task(self) -> None:
        """Run the last task's phases again, for a score that replaces its own."""
        self.history.keep_scores(self.task - 1)
        self.position.open_task(self.history.last_step)

    def start_over(self) -> None:
        """Move to where a new run on today's data would be, before its last task.

        The scores of earlier tasks remain as history, and those tasks are not redone.
        """
        self.sites.restart()
        self.classes.clear()
        self.pending.clear()
        self.history.drop_pooled()
        self.history.drop_old_rounds()
        self.history.keep_scores(max(self.tasks_left() - 1, 0))
        for _ in self.history.scores:
            self.begin_task()
        self.position.next_fit()

    def _tasks_left(self, member: Member) -> int:
        return max(0, len(member.tasks[: self.settings.tasks]) - member.due)
