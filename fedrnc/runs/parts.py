"""The parts of a run's state. Only its own methods change a part."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from fedrnc.base.errors import UserError
from fedrnc.protocol.events import warn
from fedrnc.protocol.messages import (
    MAX_CLASSES,
    Hardware,
    JoinReply,
    Summary,
    TaskInfo,
)
from fedrnc.runs.log import Round, Score
from fedrnc.secure_sum.messages import Unmasking
from fedrnc.settings.values import Values

KEPT_ROUNDS = 200  # of earlier fits, or a run that is kept up to date would grow


class Part(BaseModel, frozen=True):
    """A part of a run's state. It refuses assignment, so only its methods change it."""

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)


class Member(Part, frozen=True):
    """A site that has joined the run."""

    tasks: list[TaskInfo] = []
    revision: str = ""  # of its data, if the method refits
    due: int = 0  # how many of its tasks the federation has reached
    answered: int = 0  # what `due` was at its last reply
    last_step: int = 0
    summary: Summary = Summary()  # of that reply
    hardware: Sequence[Hardware] = []  # all that it has worked on in this fit

    @property
    def reached(self) -> list[TaskInfo]:
        """Its tasks that the federation has reached."""
        return self.tasks[: self.due]

    @property
    def samples(self) -> int:
        """The number of its samples in the tasks that are `reached`."""
        return sum(task.samples for task in self.reached)

    def advance(self) -> TaskInfo:
        """Move on to its next task, and return that."""
        self._set(due=self.due + 1)
        return self.reached[-1]

    def rewind(self) -> None:
        """Count as new again the tasks for all of which it was away."""
        self._set(due=self.answered)

    def record_reply(self, step: int, summary: Summary, used: Hardware | None) -> None:
        """Note that the server took its reply in this round."""
        self._set(last_step=step, answered=self.due, summary=summary)
        if used and used not in self.hardware:
            self._set(hardware=[*self.hardware, used])


class Membership(Part, frozen=True):
    """The sites that have joined, and those that were forgotten."""

    members: Mapping[str, Member] = {}
    recipe: Values = {}  # what the sites' shards say about the settings left open
    forgotten: Mapping[str, str] = {}  # the day on which each was removed
    revoked: Sequence[str] = ()  # in federation.without only since their keys are gone

    def enter(self, site: JoinReply) -> None:
        """Add a site, or note the tasks that it has now."""
        now = {"tasks": site.tasks, "revision": site.revision}
        member = self.members.get(site.name, Member()).model_copy(update=now)
        self._set(members={**self.members, site.name: member})
        self._set(recipe=self.recipe | site.recipe)

    def remove(self, names: Iterable[str]) -> None:
        """Drop those of these sites that are members."""
        gone = {*names}
        self._set(members={n: m for n, m in self.members.items() if n not in gone})

    def mark_forgotten(self, names: Iterable[str], today: str) -> None:
        """Make these the forgotten sites. Those that were before keep their day."""
        self._set(forgotten={n: self.forgotten.get(n, today) for n in sorted(names)})

    def mark_revoked(self, names: Iterable[str]) -> None:
        """Make these the sites that are left out for want of a key."""
        self._set(revoked=sorted(names))

    def restart(self) -> None:
        """Put every member before its first task."""
        fresh = {
            name: Member(tasks=member.tasks, revision=member.revision)
            for name, member in self.members.items()
        }
        self._set(members=fresh)


class ClassTable(Part, frozen=True):
    """The classes' names. Within a fit it only grows: they are the head's rows."""

    names: list[str] = []
    visible: list[str] = []  # those that some site's labels name

    def add(
        self,
        site: str,
        named: list[str],
        hidden: list[str],
        key: Callable[[str], str],
    ) -> None:
        """Enter the classes of a site's task. Names with one `key` are one class."""
        known = {key(name): name for name in self.names}
        for name in named + hidden:
            if (first := known.setdefault(key(name), name)) != name:
                warn(f"the class {name!r} at {site} is merged with {first!r}")
        if len(known) > MAX_CLASSES:
            raise UserError(
                f"the sites have more than the limit of {MAX_CLASSES:,} classes"
            )
        visible = dict.fromkeys([*self.visible, *(known[key(name)] for name in named)])
        self._set(names=[*known.values()], visible=[*visible])

    def rename(self, new: Callable[[str], str]) -> None:
        """Give each class its `new` name."""
        self._set(names=[*map(new, self.names)], visible=[*map(new, self.visible)])

    def clear(self) -> None:
        """Forget all classes."""
        self._set(names=[], visible=[])


class Position(Part, frozen=True):
    """Where the run stands in its schedule."""

    fit_number: int = 0  # how often a method that refits has started over
    stale: bool = False  # whether it has to once more
    task_start: int | None = None  # rounds done before the open task, if there is one
    cohort: Sequence[str] | None = None  # the latest task's sites, if they are fixed
    dropped: Sequence[str] = []  # the sites that left that cohort
    baselines: Sequence[int] = []  # the models that the latest task's is compared with

    @property
    def in_task(self) -> bool:
        """Whether a task is open."""
        return self.task_start is not None

    def open_task(self, rounds_done: int) -> None:
        """Start the method's phases."""
        self._set(task_start=rounds_done, cohort=None, dropped=[])

    def compare_with(self, baselines: Iterable[int]) -> None:
        """Fix the numbers of the models that the task's model must be no worse than."""
        self._set(baselines=[*baselines])

    def close_task(self) -> None:
        """End the open task."""
        self._set(task_start=None)

    def enrol(self, sites: Iterable[str]) -> None:
        """Fix the open task's cohort."""
        self._set(cohort=[*sites])

    def drop(self, sites: Iterable[str]) -> None:
        """Start the open task's phases again, without these sites."""
        self._set(cohort=None, dropped=[*self.dropped, *sites])

    def readmit(self) -> None:
        """Let the dropped sites into the next cohort."""
        self._set(dropped=[])

    def mark_stale(self) -> None:
        """Note that the model no longer fits what the sites hold."""
        self._set(stale=True)

    def next_fit(self) -> None:
        """Move to before the first round of a new fit."""
        self._set(**dict(Position(fit_number=self.fit_number + 1)))


class History(Part, frozen=True):
    """The rounds and scores so far, and what they cost."""

    rounds: Sequence[Round] = []
    scores: Sequence[Score] = []  # one for each finished task
    pooled: Summary | None = None  # of the last round's sites, with secure sums
    unmasked: bool = False  # whether any round was not a secure sum
    seconds: float = 0
    bytes_up: int = 0
    bytes_down: int = 0
    dropped_work: int = 0  # of the rounds that are no longer listed

    @property
    def last_step(self) -> int:
        """The number of rounds so far, listed or not."""
        return self.rounds[-1].step if self.rounds else 0

    @property
    def work(self) -> int:
        """The work of all rounds so far."""
        return self.dropped_work + sum(one.work for one in self.rounds)

    def drop_old_rounds(self) -> None:
        """List only the latest rounds from now on."""
        work = sum(one.work for one in self.rounds[:-KEPT_ROUNDS])
        self._set(dropped_work=self.dropped_work + work)
        self._set(rounds=self.rounds[-KEPT_ROUNDS:])

    def add_round(self, line: Round, pooled: Summary | None = None) -> None:
        """Log a round, with its sites' summed counts if it was a secure sum."""
        self._set(rounds=[*self.rounds, line], pooled=pooled or self.pooled)
        self._set(unmasked=self.unmasked or bool(line.sites and not pooled))

    def add_score(self, score: Score) -> None:
        """Log a task's score. Only the last one keeps its breakdown."""
        earlier = (one.model_copy(update={"breakdown": None}) for one in self.scores)
        self._set(scores=[*earlier, score])

    def keep_scores(self, tasks: int) -> None:
        """Drop the scores of all but the first tasks."""
        self._set(scores=self.scores[:tasks])

    def drop_pooled(self) -> None:
        """Forget the last secure sum's counts."""
        self._set(pooled=None)

    def add_costs(self, seconds: float, bytes_up: int, bytes_down: int) -> None:
        """Count more time and traffic."""
        self._set(
            seconds=self.seconds + seconds,
            bytes_up=self.bytes_up + bytes_up,
            bytes_down=self.bytes_down + bytes_down,
        )

    def rename(self, new: Callable[[str], str]) -> None:
        """Give each class in the scores its `new` name."""
        self._set(scores=[score.renamed(new) for score in self.scores])

    def rescore(self, task: int, accuracy: dict[str, float]) -> None:
        """Replace the accuracies after a task, as when its classes are merged."""
        scores = [*self.scores]
        scores[task] = scores[task].model_copy(update={"accuracy": accuracy})
        self._set(scores=scores)

    def clear(self) -> None:
        """Forget everything, but that the server has seen unmasked replies."""
        self._set(**dict(History(unmasked=self.unmasked)))


class PendingSum(Part, frozen=True):
    """The next round's secure sum, from its masking until its unmasking."""

    unmasking: Unmasking | None = None

    def hold(self, unmasking: Unmasking) -> None:
        """Keep what is needed to unmask the total."""
        self._set(unmasking=unmasking)

    def clear(self) -> None:
        """Forget the sum."""
        self._set(unmasking=None)


class PrivacyAccount(Part, frozen=True):
    """What the server has planned to spend of the privacy budget."""

    spent: Mapping[str, float] = {}  # by fit and step

    @property
    def total(self) -> float:
        """The cost of all rounds so far."""
        return sum(self.spent.values())

    def spend(self, round_name: str, cost: float) -> None:
        """Count a round's cost as spent, whatever becomes of the round."""
        self._set(spent={**self.spent, round_name: cost})
