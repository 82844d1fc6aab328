"""Which round comes next in a task, and who takes part in it."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import dropwhile

from fedrnc.base.names import natural
from fedrnc.base.seeding import generator
from fedrnc.runs.checkpoint import Checkpoint, Round
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import Draw


def quorum(share: float, sites: int) -> int:
    """How many of a round's sites must reply: the share, rounded up."""
    return math.ceil(share * sites - 1e-9)


class Schedule:
    """It keeps nothing of its own: the checkpoint says where a task stands.

    With `fixed_sites`, the sites that answer a task's first round are its cohort, and
    every later round needs them all.
    """

    def __init__(
        self, phases: Sequence[Phase], checkpoint: Checkpoint, fixed_sites: bool
    ) -> None:
        self.rounds = [(phase, i) for phase in phases for i in range(phase.rounds)]
        self.progress, self.records = checkpoint.progress, checkpoint.records
        self.fixed_sites = fixed_sites
        self._places = {(p.name, i + 1): n for n, (p, i) in enumerate(self.rounds)}
        self._alone = {phase.name for phase in phases if phase.alone}

    def remaining(self) -> list[tuple[Phase, int]]:
        """The open task's phases and rounds to come, unless a phase ends early."""
        progress, start = self.progress, 0
        if len(progress.rounds) != progress.task_start:
            last = progress.rounds[-1]
            anew = self.fixed_sites and progress.cohort is None
            if not anew or last.phase in self._alone:  # that enrols no site
                start = self._places[last.phase, last.round] + 1
        return [*dropwhile(lambda one: one[0].until(self.records), self.rounds[start:])]

    def last_exchange(self) -> Round | None:
        """The latest round that the server did not take alone."""
        rounds = reversed(self.progress.rounds)
        return next((one for one in rounds if one.phase not in self._alone), None)

    def due(self) -> list[str]:
        """The sites that have reached a task, in site order."""
        members = self.progress.active()
        return sorted((name for name in members if members[name].due), key=natural)

    def participants(self, phase: Phase, index: int, later: int = 0) -> list[str]:
        """The sites of one round, in site order, in the open task or a `later` one."""
        progress, sites = self.progress, self.due()
        if self.fixed_sites and phase.after_task:
            return sorted({*sites} & {*(progress.cohort or sites)}, key=natural)
        if self.fixed_sites:
            return progress.cohort or [s for s in sites if s not in progress.dropped]
        if phase.after_task:
            start = progress.task_start or 0
            return [s for s in sites if progress.members[s].last_step > start]
        settings = progress.settings
        count = settings.federation.per_round or max(len(sites), 1)
        rng = partial(generator, settings.seed, progress.task + later, phase.name)
        return phase.choose(Draw(sites, count, index, self.records, rng))

    def upcoming(self, sites: list[str]) -> list[str]:
        """A guess at the sites of the exchange after the next, which has these."""
        if not (later := [one for one in self.remaining()[1:] if not one[0].alone]):
            ahead = self.progress.has_tasks_left()
            first = next(one for one in self.rounds if not one[0].alone)
            return self.participants(*first, later=1) if ahead else []
        phase, index = later[0]
        return self.participants(phase, index) + (sites if phase.after_task else [])

    def quorum(self, phase: Phase, sites: list[str]) -> int:
        """How many must answer. A cohort must be a quorum of all sites."""
        among = self.due() if self.fixed_sites and not phase.after_task else sites
        share = self.progress.settings.federation.quorum
        return 0 if phase.optional else quorum(share, len(among))

    def enrol(self, sites: Iterable[str]) -> None:
        """Fix the task's cohort, if the method has one and this was its first round."""
        if self.fixed_sites and self.progress.cohort is None:
            self.progress.cohort = [*sites]

    def restart(
        self, lost: Collection[str], connected: Iterable[str], needed: int
    ) -> bool:
        """Begin the task again without these sites, if enough others are connected."""
        dropped = [*self.progress.dropped, *lost]
        if len({*self.due()} & {*connected} - {*dropped}) < needed:
            return False
        self.progress.cohort, self.progress.dropped = None, dropped
        return True

    def needs_everyone(self, phase: Phase) -> bool:
        """Whether the round is void unless all its sites answer."""
        return self.progress.cohort is not None and not phase.after_task

    def cohort_has_changed(self, connected: Collection[str] = ()) -> bool:
        """Whether a site has come back since the last task, or has been removed."""
        cohort, due = self.progress.cohort, {*self.due()}
        return cohort is not None and {*cohort} != due & {*cohort, *connected}

    def can_close(self, connected: Collection[str]) -> bool:
        """Whether a site of the last cohort is back that missed its closing round."""
        cohort, rounds = self.progress.cohort, self.progress.rounds
        return bool(cohort and {*cohort} & {*rounds[-1].left_out} & {*connected})
