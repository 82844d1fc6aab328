"""Run one round: plan it, ask until enough sites answer, and enter the outcome."""

import time
from collections.abc import Callable
from functools import partial

from flwr.app import ArrayRecord

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.base.seeding import generator
from fedrnc.protocol import wire
from fedrnc.protocol.events import RoundEnded, emit, warn
from fedrnc.protocol.messages import Problem
from fedrnc.runs.budget import budget_of
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.lifecycle import images_gone
from fedrnc.runs.log import Round
from fedrnc.server.aggregators import Exchange, aggregator_for
from fedrnc.server.attempt import Attempt, RoundPlan
from fedrnc.server.roster import Roster, attempts
from fedrnc.server.schedule import CohortSchedule, Schedule
from fedrnc.strategies.catalogue import phases_of, seeded_for, specs_of
from fedrnc.strategies.checks import check_phases
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.server import CleanData, Server
from fedrnc.strategies.interface.sums import Totals, add_up

Carry = Callable[[Exchange, ArrayRecord], None]
"""Carries out an exchange, given the packed weights."""


class Rounds:
    """Runs the rounds of a method's phases, and saves after each."""

    def __init__(
        self,
        method: Method,
        checkpoint: Checkpoint,
        roster: Roster,
        save: Callable[[], None],
        clean: CleanData | None,
    ) -> None:
        self.state, self.records = checkpoint.state, checkpoint.records
        self.settings, self.roster, self.save = method.settings, roster, save
        specs, phases = specs_of(self.settings.method), phases_of(method)
        check_phases(self.settings.method, phases)
        self.clean = clean if any(spec.clean_data for spec in specs) else None
        self.budget = budget_of(self.state)
        cohort = any(spec.fixed_sites for spec in specs) and self.budget.may_repeat
        self.schedule = (CohortSchedule if cohort else Schedule)(phases, checkpoint)
        self.aggregator = aggregator_for(checkpoint, roster, save)
        self._lost: set[str] = set()

    def run_next(self, carry: Carry) -> bool:
        """Run the open task's next round, and tell whether there was one."""
        if not (remaining := self.schedule.remaining()):
            return False
        (phase, index), started = remaining[0], time.monotonic()
        if phase.alone:
            self._run_alone(phase, index, started)
        elif attempt := self._ask(self._plan(phase, index), carry):
            self._conclude(attempt)
            attempt.commit(time.monotonic() - started, self.roster.hardware)
            self._warn_of_lost_classes(attempt)
        else:
            return True
        self.save()
        self._announce(phase)
        return True

    def _run_alone(self, phase: Phase, index: int, started: float) -> None:
        state, settings = self.state, self.settings
        rng = generator(settings.seed, "at the server", state.task, phase.name, index)
        learning.seeding.use_threads(settings.threads)
        device = learning.devices.server_device(settings.device)
        server = Server(self.records, state.task, rng, device, clean=self.clean)
        assert phase.alone
        with seeded_for(settings, "server", state.step):
            self.records |= phase.alone(server)
        line = Round(
            step=state.step,
            task=state.task + 1,
            phase=phase.name,
            round=index + 1,
            work=server.work,
            seconds=round(time.monotonic() - started, 3),
        )
        state.history.add_round(line)

    def _plan(self, phase: Phase, index: int) -> RoundPlan:
        schedule = self.schedule
        sites = schedule.participants(phase, index)
        everyone = schedule.needs_everyone(phase)
        needed = len(sites) if everyone else schedule.quorum(phase, sites)
        paying = sum(bool(later.sums) for later in schedule.ahead())
        if sigma := self.budget.allot(len(phase.sums), paying):
            self.save()  # the cost, before any site is asked
        return RoundPlan(phase, index, sites, needed, sigma)

    def _ask(self, plan: RoundPlan, carry: Carry) -> Attempt | None:
        """Repeat the round until enough sites answer, which they do from their disks.

        There is no attempt if a site has come, or come back with other data.
        """
        state, last = self.state, self.schedule.last_exchange()
        weights = wire.packed(self.records["weights"])
        told = dict(last.left_out) if last else {}
        new_task = (
            state.task and (last.step if last else 0) == state.position.task_start
        )
        possible = len({*plan.sites} & {*state.active()}) >= plan.needed
        for waiting, _ in enumerate(attempts(self.roster.patience)):
            nodes = self.roster.refresh(retry=bool(new_task or waiting))
            if state.position.stale:
                return None
            nodes = {site: nodes[site] for site in state.active() if site in nodes}
            attempt = Attempt(state, plan, nodes)
            upcoming = partial(self.schedule.upcoming, plan.sites)
            for exchange in self.aggregator.exchanges(attempt, upcoming):
                carry(exchange, weights)
            for site, reason in attempt.left_out.items():
                if reason == Problem.IMAGES_GONE:
                    raise images_gone(site)
                if told.get(site) != reason:
                    warn(f"{site} is left out: {reason}", site)
            told |= attempt.left_out
            if len(attempt.accepted) >= plan.needed or not possible:
                break
        return attempt

    def _conclude(self, attempt: Attempt) -> None:
        """Update the records, begin the task again, lose the round, or stop the run."""
        plan, left_out, schedule = attempt.plan, attempt.left_out, self.schedule
        quorum = schedule.quorum(plan.phase, plan.sites)
        if attempt.totals is not None and len(attempt.accepted) >= plan.needed:
            self._update(plan.phase, attempt.totals)
            schedule.enrol(attempt.accepted)
        elif self._restarts(attempt, quorum):
            warn(f"the task's rounds begin again without {', '.join(left_out)}")
        elif not quorum or self._may_lose(plan):
            if quorum:
                lacking = abridged(left_out)
                warn(f"the round is lost, since it needs {lacking} to unmask it")
            self._update(plan.phase, add_up(plan.phase.sends, self.records, []))
        else:
            raise self._too_few(attempt, quorum)
        self.aggregator.abandon()

    def _restarts(self, attempt: Attempt, quorum: int) -> bool:
        if not (attempt.left_out and self.schedule.needs_everyone(attempt.plan.phase)):
            return False
        connected = self.roster.names.values()
        return self.schedule.restart(attempt.left_out, connected, quorum)

    def _update(self, phase: Phase, totals: Totals) -> None:
        with seeded_for(self.settings, "server", self.state.step):
            self.records |= phase.update(self.records, totals)

    def _may_lose(self, plan: RoundPlan) -> bool:
        """Whether the run may go on without this round.

        A noisy sum is never asked for twice, and a fit needs its first one.
        """
        first = plan.phase is self.schedule.rounds[0][0]
        return bool(self.state.pending.unmasking and plan.sigma and not first)

    def _too_few(self, attempt: Attempt, quorum: int) -> UserError:
        left_out, sites = attempt.left_out, len(attempt.plan.sites)
        site, reason = next(iter(left_out.items()), ("others", "they dropped out"))
        if held := self.state.pending.unmasking:
            return UserError(
                f"privacy.secure-sum: {held.terms.threshold} of the sum's sites must "
                f"help to unmask it ({site}: {reason}); resume when they are back, or "
                "name them in federation.without"
            )
        if self.state.own_data and quorum == sites and left_out:
            return self.roster.missing_error(left_out)
        return UserError(
            f"federation.quorum: {max(sites - len(left_out), 0)} of {sites} sites "
            f"answered, but {quorum} must ({site}: {reason})"
        )

    def _warn_of_lost_classes(self, attempt: Attempt) -> None:
        if new := [name for name in attempt.lost_classes() if name not in self._lost]:
            self._lost |= {*new}
            warn(
                "the sites have set aside or relabelled nearly all images of "
                f"{abridged(map(repr, new), 10)}; if such a class is rare but real, "
                "use another method"
            )

    def _announce(self, phase: Phase) -> None:
        last = self.state.history.rounds[-1]
        emit(
            RoundEnded(
                **last.model_dump(include={*RoundEnded.model_fields}),
                steps=last.step + len(self.schedule.ahead()),
                tasks=last.task + self.state.tasks_left(),
                rounds=phase.rounds,
            )
        )
