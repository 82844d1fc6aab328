"""The Flower Strategy that leads a federation through its tasks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedrnc.base.errors import UserError
from fedrnc.maths.head import grow_head, head_of, lasting, only_classes
from fedrnc.protocol.events import say, warn
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.lifecycle import lifecycle_of
from fedrnc.runs.log import Score
from fedrnc.runs.next_action import Action, next_action
from fedrnc.runs.resume import NOTHING_TO_LEARN
from fedrnc.server.aggregators import Exchange
from fedrnc.server.roster import Roster
from fedrnc.server.rounds import Rounds
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.server import CleanData


class ContinualStrategy(Strategy):
    """Runs any method's phases, task after task. `score` tests the model after each."""

    _exchange: Exchange  # the open one, for which Flower's hooks have no argument

    def __init__(
        self,
        method: Method,
        checkpoint: Checkpoint,
        roster: Roster,
        score: Callable[[], Score],
        save: Callable[[], None],
        clean: CleanData | None = None,
        baselines: Sequence[int] = (),
    ) -> None:
        self.baselines = baselines  # the models that a new one must be no worse than
        self.state, self.records = checkpoint.state, checkpoint.records
        self.roster, self.score, self.save = roster, score, save
        self.lifecycle = lifecycle_of(self.state)
        self.rounds = Rounds(method, checkpoint, roster, save, clean)

    def summary(self) -> None:
        settings, sites = self.state.settings, len(self.state.active())
        say(f"{settings.method} on {sites} sites, seed {settings.seed}")

    def start(self, grid: Grid, *_: Any, **__: Any) -> Result:
        """Carry on from the checkpoint until nothing is left to do.

        The weights and the number of rounds come from there, not from arguments, and
        the outcome stays there.
        """
        self.summary()
        act: dict[Action, Callable[[], None]] = {
            Action.REFIT: self._refit,
            Action.CONTINUE_TASK: partial(self._continue_task, grid),
            Action.BEGIN_TASK: self._begin_task,
            Action.REDO_TASK: self.lifecycle.redo_task,
        }
        # Only now are absent sites taken in again, or one that always fails would be.
        action = next_action(self.state, returned=self.roster.names.values())
        if action is Action.DONE:
            self._score_again()
        while action is not Action.DONE:
            act[action]()
            if action is not Action.CONTINUE_TASK:  # sites repeat a reply as it was
                self.state.position.compare_with(self.baselines)
            action = next_action(self.state)
        if not self.state.task:
            raise UserError(
                "no site with a task takes part; check federation.without and the data"
            )
        if late := [n for n, m in self.state.active().items() if m.tasks and not m.due]:
            warn(
                f"{', '.join(late)} joined after the only task began, and took no part"
            )
        return Result()

    def _refit(self) -> None:
        self._check_budget(new_fit=True)  # while the last model is still there
        say("fitting anew, on what the sites hold now")
        self.state.start_over()
        headless = head_of(only_classes(self.records["weights"], slice(0)))
        kept = lasting(self.records)
        self.records.clear()
        self.records |= kept | {"weights": headless}

    def _begin_task(self) -> None:
        self._check_budget(new_fit=not self.state.classes.names)
        self.lifecycle.begin_task()

    def _check_budget(self, new_fit: bool) -> None:
        budget, rounds = self.rounds.budget, self.rounds.schedule.rounds
        budget.check_left()
        if new_fit:
            budget.check_worth(sum(bool(phase.sums) for phase, _ in rounds))

    def _continue_task(self, grid: Grid) -> None:
        """Run the open task's rounds and score it, unless the fit becomes stale."""
        state, records = self.state, self.records
        records["weights"] = grow_head(records["weights"], len(state.classes.names))
        self.save()
        while self.rounds.run_next(partial(self._carry, grid)):
            if state.position.stale:
                return
        state.history.add_score(self.score())
        state.position.close_task()
        self.save()

    def _score_again(self) -> None:
        """Nothing is left to learn, but the server's test images may have changed."""
        state = self.state
        warn(NOTHING_TO_LEARN)
        if state.task and state.own_data and state.settings.data.test:
            score = self.score()
            state.history.keep_scores(state.task - 1)
            state.history.add_score(score)
            self.save()

    def _carry(self, grid: Grid, exchange: Exchange, weights: ArrayRecord) -> None:
        self._exchange, step = exchange, self.state.step
        messages = self.configure_train(step, weights, ConfigRecord(), grid)
        self.aggregate_train(step, self.roster.dispatcher.exchange(messages))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Make a request for each connected site of the round, in site order."""
        return self._exchange.requests(arrays)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[None, None]:
        """Add up the replies as they come. The update waits for the quorum."""
        self._exchange.add_up(replies)
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Ask nobody: the sites' tests ride on a task's closing round."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None
