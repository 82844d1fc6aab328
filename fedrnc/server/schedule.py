"""Which round comes next in a task, and who takes part in it."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import dropwhile

from fedrnc.base.names import natural
from fedrnc.base.seeding import generator
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.log import Round
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import Draw


def quorum(share: float, sites: int) -> int:
    """Count the sites that must reply: the share, rounded up."""
    return math.ceil(share * sites - 1e-9)


class Schedule:
    """Draws each round's sites. The checkpoint says where a task stands."""

    def __init__(self, phases: Sequence[Phase], checkpoint: Checkpoint) -> None:
        self.rounds = [(phase, i) for phase in phases for i in range(phase.rounds)]
        self.state, self.records = checkpoint.state, checkpoint.records
        self._places = {(p.name, i + 1): n for n, (p, i) in enumerate(self.rounds)}
        self._alone = {phase.name for phase in phases if phase.alone}

    def remaining(self) -> list[tuple[Phase, int]]:
        """List the open task's phases and rounds to come, unless a phase ends early."""
        rounds = self.rounds[self._done() :]
        return [*dropwhile(lambda one: one[0].until(self.records), rounds)]

    def ahead(self) -> list[Phase]:
        """List the phase of each round to come, in all tasks that are known."""
        later = self.state.tasks_left() * self.rounds
        return [phase for phase, _ in self.remaining() + later]

    def last_exchange(self) -> Round | None:
        """Find the latest round that the server did not take alone."""
        rounds = reversed(self.state.history.rounds)
        return next((one for one in rounds if one.phase not in self._alone), None)

    def participants(self, phase: Phase, index: int, later: int = 0) -> list[str]:
        """List a round's sites in site order, in the open task or a `later` one."""
        state, sites = self.state, self.state.due()
        if phase.after_task:
            start = state.position.task_start or 0
            return [site for site in sites if state.members[site].last_step > start]
        count = state.settings.federation.per_round or max(len(sites), 1)
        rng = partial(generator, state.settings.seed, state.task + later, phase.name)
        return phase.choose(Draw(sites, count, index, self.records, rng))

    def upcoming(self, sites: list[str]) -> list[str]:
        """Guess the sites of the exchange after the next, which has these."""
        if not (later := [one for one in self.remaining()[1:] if not one[0].alone]):
            first = next(one for one in self.rounds if not one[0].alone)
            return self.participants(*first, later=1) if self.state.tasks_left() else []
        phase, index = later[0]
        return self.participants(phase, index) + (sites if phase.after_task else [])

    def quorum(self, phase: Phase, sites: list[str]) -> int:
        """Count how many of a round's sites must answer."""
        share = self.state.quorum
        everyone = self.state.own_data and share == 1
        return 0 if phase.optional and not everyone else quorum(share, len(sites))

    def needs_everyone(self, phase: Phase) -> bool:
        """Whether the round is void unless all its sites answer."""
        return False

    def enrol(self, sites: Iterable[str]) -> None:
        """Note which sites a round had."""

    def restart(
        self, lost: Collection[str], connected: Iterable[str], needed: int
    ) -> bool:
        """Begin the task again without these sites, if that helps."""
        return False

    def _done(self) -> int:
        rounds = self.state.history.rounds
        if self.state.history.last_step == self.state.position.task_start:
            return 0
        return self._places[rounds[-1].phase, rounds[-1].round] + 1


class CohortSchedule(Schedule):
    """A schedule that keeps one cohort through a task.

    The sites that answer a task's first round must answer all its later rounds.
    """

    def participants(self, phase: Phase, index: int, later: int = 0) -> list[str]:
        position, sites = self.state.position, self.state.due()
        if phase.after_task:
            return sorted({*sites} & {*(position.cohort or sites)}, key=natural)
        return [*(position.cohort or (s for s in sites if s not in position.dropped))]

    def quorum(self, phase: Phase, sites: list[str]) -> int:
        """Count how many must answer. A cohort must be a quorum of all sites."""
        return super().quorum(phase, sites if phase.after_task else self.state.due())

    def needs_everyone(self, phase: Phase) -> bool:
        return self.state.position.cohort is not None and not phase.after_task

    def enrol(self, sites: Iterable[str]) -> None:
        if self.state.position.cohort is None:
            self.state.position.enrol(sites)

    def restart(
        self, lost: Collection[str], connected: Iterable[str], needed: int
    ) -> bool:
        position = self.state.position
        rest = {*self.state.due()} & {*connected} - {*position.dropped, *lost}
        if len(rest) >= needed:
            position.drop(lost)
        return len(rest) >= needed

    def _done(self) -> int:
        rounds = self.state.history.rounds
        alone = rounds and rounds[-1].phase in self._alone  # that enrols no site
        return super()._done() if alone or self.state.position.cohort is not None else 0
