"""The Flower Strategy that leads a federation through its tasks and their phases."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.base.seeding import generator
from fedrnc.maths import Records
from fedrnc.maths.head import grow_head, head_of, only_classes
from fedrnc.protocol import wire
from fedrnc.protocol.events import RoundEnded, emit, say, warn
from fedrnc.protocol.messages import Reply, TrainRequest
from fedrnc.runs.checkpoint import Checkpoint, Round, Score
from fedrnc.secure_sum.messages import Masking
from fedrnc.server import spending
from fedrnc.server.aggregators import SecureSum
from fedrnc.server.attempt import Attempt
from fedrnc.server.roster import Roster, attempts
from fedrnc.server.schedule import Schedule
from fedrnc.strategies.catalogue import phases_of, refits, seeded_for, specs_of
from fedrnc.strategies.checks import check_phases
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.server import CleanData, Server
from fedrnc.strategies.interface.sums import Totals, add_up


class ContinualStrategy(Strategy):
    """Runs any method's phases, task after task, and saves after every round.

    `score` tests the model at a task's end.
    """

    def __init__(
        self,
        method: Method,
        checkpoint: Checkpoint,
        roster: Roster,
        score: Callable[[Checkpoint], Score],
        save: Callable[[Checkpoint], None],
        clean: CleanData | None = None,
    ) -> None:
        self.checkpoint, self.progress = checkpoint, checkpoint.progress
        self.settings = method.settings
        self.roster, self.dispatcher = roster, roster.dispatcher
        self.score, self.save = score, save
        specs = specs_of(self.settings.method)
        self.one_task = any(spec.one_task for spec in specs)
        self.clean = clean if any(spec.clean_data for spec in specs) else None
        phases, privacy = phases_of(method), self.settings.privacy
        check_phases(self.settings.method, phases)
        # What a fit has spent of a budget is gone, so it never begins again.
        fixed_sites = any(spec.fixed_sites for spec in specs) and not privacy.epsilon
        self.schedule = Schedule(phases, checkpoint, fixed_sites)
        self.secure = (
            SecureSum(checkpoint, roster, save) if privacy.secure_sum else None
        )
        self.noise = 0.0  # of the round
        self._outcome: Totals | Records | None = None
        self._lost: set[str] = set()

    def summary(self) -> None:
        sites = len(self.progress.active())
        say(f"{self.settings.method} on {sites} sites, seed {self.settings.seed}")

    def start(self, grid: Grid, *_: Any, **__: Any) -> Result:
        """Carry on from the checkpoint until no site has a task left.

        The weights and the number of rounds come from there, not from arguments, and
        the outcome stays there.
        """
        self.summary()
        progress, records = self.progress, self.checkpoint.records
        ahead = progress.has_tasks_left()
        if progress.task_start is None and not (ahead or progress.stale):
            connected = self.roster.names.values()
            if self.schedule.cohort_has_changed(connected) or self.schedule.can_close(
                connected
            ):
                self._fit_again()
            else:
                warn("nothing has changed at any site, so there is nothing to learn")
                if progress.scores and progress.own_data and self.settings.data.test:
                    progress.scores[-1] = self.score(self.checkpoint)  # it may differ
                    self.save(self.checkpoint)
        while self._has_open_task():
            records["weights"] = grow_head(records["weights"], len(progress.classes))
            self.save(self.checkpoint)
            while not progress.stale and (remaining := self.schedule.remaining()):
                self.phase, self.round = remaining[0]
                if self.phase.alone:
                    self._run_alone(self.phase.alone)
                else:
                    self._run_round(grid)
            if progress.stale:
                continue
            for earlier in progress.scores:
                earlier.breakdown = None
            progress.scores.append(self.score(self.checkpoint))
            progress.task_start = None
            if self.schedule.cohort_has_changed():  # one was removed as the task closed
                self._fit_again()
            self.save(self.checkpoint)
        if not progress.scores:
            raise UserError(
                "no site with a task takes part; check federation.without and the data"
            )
        return Result()

    def _fit_again(self) -> None:
        if refits(self.settings.method):
            self.progress.stale = True
        else:
            self.progress.reopen_last_task()

    def _has_open_task(self) -> bool:
        """Begin the next task if none is open, after starting over if need be."""
        progress, records = self.progress, self.checkpoint.records
        ahead = progress.has_tasks_left()
        if self.settings.privacy.epsilon and (
            progress.stale or (ahead and progress.task_start is None)
        ):
            spending.cost_left(progress)  # while the last model is still there
        if progress.stale:
            say("fitting anew, on what the sites hold now")
            progress.start_over()
            headless = head_of(only_classes(records["weights"], slice(0)))
            records.clear()
            records["weights"] = headless
        if progress.task_start is not None:
            return True
        if not (progress.task and self.one_task):
            return progress.begin_task()
        if late := [name for name, site in progress.active().items() if not site.due]:
            warn(
                f"{', '.join(late)} joined after the only task began, and took no part"
            )
        return False

    def _run_alone(self, step: Callable[[Server], Records]) -> None:
        """Run a round at the server only, and enter it in the checkpoint."""
        progress, settings, started = self.progress, self.settings, time.monotonic()
        records, name = self.checkpoint.records, self.phase.name
        rng = generator(settings.seed, "at the server", progress.task, name, self.round)
        learning.seeding.use_threads(settings.threads)
        device = learning.devices.server_device(settings.device)
        server = Server(records, progress.task, rng, device, clean=self.clean)
        with self._seeded():
            records |= step(server)
        progress.rounds.append(
            Round(
                step=progress.step,
                task=progress.task + 1,
                phase=name,
                round=self.round + 1,
                work=server.work,
                seconds=round(time.monotonic() - started, 3),
            )
        )
        self.save(self.checkpoint)
        self._announce()

    def _run_round(self, grid: Grid) -> None:
        """Run one round and enter it in the checkpoint, or stop the run."""
        progress, schedule, started = self.progress, self.schedule, time.monotonic()
        sites = schedule.participants(self.phase, self.round)
        needed = schedule.quorum(self.phase, sites)
        everyone = schedule.needs_everyone(self.phase)
        wanted = len({*sites} & {*progress.active()}) if everyone else needed
        if self.settings.privacy.epsilon:
            self.noise = spending.allot(schedule)
            self.save(self.checkpoint)
        self._ask(grid, sites, wanted, len(sites) if everyone else needed)
        if progress.stale:
            return

        accepted, left_out = self.attempt.accepted, self.attempt.left_out
        if self._outcome is not None and (
            not left_out if everyone else len(accepted) >= needed
        ):
            self.checkpoint.records |= self._update()
            schedule.enrol(accepted)
        elif (
            everyone
            and left_out
            and schedule.restart(left_out, self.roster.names.values(), needed)
        ):
            warn(f"the task's rounds begin again without {', '.join(left_out)}")
        elif not needed or self._may_lose_the_round():
            if needed:
                warn(
                    f"the round is lost, since it needs {abridged(left_out)} to unmask "
                    "it"
                )
            self._outcome = add_up(self.phase.sends, self.checkpoint.records, [])
            self.checkpoint.records |= self._update()
        else:
            raise self._too_few(len(sites), needed)
        if self.secure:
            self.secure.abandon()
        self.attempt.commit(self.phase.name, self.round, time.monotonic() - started)
        for site in accepted.keys() & self.roster.hardware.keys():
            used, now = progress.members[site].hardware, self.roster.hardware[site]
            used += [] if now in used else [now]
        self._warn_of_lost_classes()
        self.save(self.checkpoint)
        self._announce()

    def _may_lose_the_round(self) -> bool:
        """A noisy sum is never asked for twice, and a fit needs its first one."""
        first = self.phase is self.schedule.rounds[0][0]
        return bool(self.progress.unmasking and self.noise and not first)

    def _too_few(self, sites: int, needed: int) -> UserError:
        left_out, held = self.attempt.left_out, self.progress.unmasking
        site, reason = next(iter(left_out.items()), ("others", "they dropped out"))
        if held:
            return UserError(
                f"privacy.secure-sum: {held.terms.threshold} of the sum's sites must "
                f"help to unmask it ({site}: {reason}); resume when they are back, or "
                "name them in federation.without"
            )
        return UserError(
            f"federation.quorum: {max(sites - len(left_out), 0)} of {sites} sites "
            f"answered, but {needed} must ({site}: {reason})"
        )

    def _warn_of_lost_classes(self) -> None:
        if new := [c for c in self.attempt.lost_classes() if c not in self._lost]:
            self._lost |= {*new}
            warn(
                "the sites have set aside or relabelled nearly all images of "
                f"{abridged(map(repr, new), 10)}; if such a class is rare but real, "
                "use another method"
            )

    def _ask(self, grid: Grid, sites: list[str], wanted: int, needed: int) -> None:
        """Repeat the round until `wanted` answer. Sites answer a repeat from disk.

        With fewer than `needed`, the round is void.
        """
        progress = self.progress
        weights = wire.packed(self.checkpoint.records["weights"])
        last = self.schedule.last_exchange()
        told = dict(last.left_out) if last else {}
        new_task = (
            last.step if last else 0
        ) == progress.task_start and progress.task > 0
        for waiting, _ in enumerate(attempts(self.roster.patience)):
            nodes = self.roster.refresh(retry=new_task or waiting > 0)
            if progress.stale:  # a site has come, or come back with other data
                return
            nodes = {site: nodes[site] for site in progress.active() if site in nodes}
            self.attempt = Attempt(progress, sites, nodes)
            if self.secure:
                self._sum_securely(self.secure, weights, sites, needed)
            else:
                step, config = progress.step, ConfigRecord()
                messages = self.configure_train(step, weights, config, grid)
                self.aggregate_train(step, self.dispatcher.exchange(messages))
            for site, reason in self.attempt.left_out.items():
                if told.get(site) != reason:
                    warn(f"{site} is left out: {reason}")
            told |= self.attempt.left_out
            if len(self.attempt.accepted) >= wanted or wanted < needed:
                return

    def _sum_securely(
        self, secure: SecureSum, weights: ArrayRecord, sites: list[str], needed: int
    ) -> None:
        order = partial(self._order, self._records(weights))
        upcoming = self.schedule.upcoming(sites)
        sums = secure.take(self.attempt, self.phase, order, needed, upcoming)
        self._outcome = None
        if sums is not None and (pooled := self.attempt.pooled):
            classes = self.progress.classes
            self._outcome = Totals(sums, pooled.samples, [], classes, self.noise)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterator[Message]:
        """One order for each connected site of the round, in site order."""
        records = self._records(arrays)
        for node, site in self.attempt.asked.items():
            order = self._order(records | self._addressed(site), site)
            yield self.dispatcher.message(node, "train", order)

    def _addressed(self, site: str) -> dict[str, ArrayRecord]:
        if not self.phase.addressed:
            return {}
        with self._seeded():
            own = self.phase.addressed(self.checkpoint.records, site)
        return wire.array_records(own)

    def _records(self, weights: ArrayRecord) -> dict[str, ArrayRecord]:
        held = self.checkpoint.records
        extras = {name: held[name] for name in self.phase.receives if name in held}
        return {"weights": weights, **wire.array_records(extras)}

    def _order(
        self, records: dict[str, ArrayRecord], site: str, masking: Masking | None = None
    ) -> RecordDict:
        progress = self.progress
        order = TrainRequest(
            **dict(self.roster.greeting),
            fit_number=progress.fit_number,
            step=progress.step,
            last_step=progress.members[site].last_step,
            task=progress.task,
            due=progress.members[site].due,
            phase=self.phase.name,
            round=self.round,
            classes=progress.classes,
            sigma=self.noise,
            masking=masking,
        )
        return wire.content(order, records)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[None, None]:
        """Add up the sound replies as they come. The result waits for the quorum."""
        phase, records = self.phase, self.checkpoint.records
        checked = self.attempt.check(replies, phase, records, self.noise)
        sound = self.attempt.capped(checked, phase)
        if phase.sees_replies:
            with ExitStack() as seeded:
                self._outcome = phase.combine(records, self._paced(sound, seeded))
        else:
            totals = add_up(phase.sends, records, sound)
            noise = self.noise * len(self.attempt.accepted) ** 0.5  # each adds its own
            self._outcome = replace(totals, classes=self.progress.classes, noise=noise)
        for _ in sound:  # a method need not read them, but each must be counted
            pass
        return None, None

    def _update(self) -> Records:
        """What the round changes. A method sees no totals of a round that is void."""
        if not isinstance(self._outcome, Totals):
            return self._outcome or {}
        with self._seeded():
            return self.phase.update(self.checkpoint.records, self._outcome)

    def _seeded(self, *more: int) -> AbstractContextManager[None]:
        return seeded_for(self.settings, "server", self.progress.step, *more)

    def _paced(self, replies: Iterator[Reply], seeded: ExitStack) -> Iterator[Reply]:
        """Let go of the global generators while a reply is awaited."""
        seeded.enter_context(self._seeded())

        def each() -> Iterator[Reply]:
            for number in count():
                seeded.close()
                reply = next(replies, None)
                seeded.enter_context(self._seeded(number))
                if reply is None:
                    return
                yield reply

        return each()

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """No round is spent on evaluation."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def _announce(self) -> None:
        progress, last = self.progress, self.progress.rounds[-1]
        tasks = last.task + max(
            map(progress.tasks_left, progress.active().values()), default=0
        )
        ahead = len(self.schedule.remaining())
        emit(
            RoundEnded(
                **last.model_dump(include={*RoundEnded.model_fields}),
                steps=last.step
                + ahead
                + (tasks - last.task) * len(self.schedule.rounds),
                tasks=tasks,
                rounds=self.phase.rounds,
            )
        )
