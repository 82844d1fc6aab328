"""What a run does next. The loop, `fedrnc status` and the idle check all ask here."""

from collections.abc import Collection
from enum import Enum, auto

from fedrnc.runs.state import RunState
from fedrnc.strategies.catalogue import specs_of


class Action(Enum):
    """One thing that a run can do."""

    REFIT = auto()  # start over, on what the sites hold now
    CONTINUE_TASK = auto()
    BEGIN_TASK = auto()
    REDO_TASK = auto()  # the last one, since other sites take part by now
    DONE = auto()


def next_action(state: RunState, returned: Collection[str] = ()) -> Action:
    """Choose the next action. `returned` are sites to take in if they were away."""
    if state.position.stale:
        return Action.REFIT
    if state.position.in_task:
        return Action.CONTINUE_TASK
    one_task = any(spec.one_task for spec in specs_of(state.settings.method))
    if state.tasks_left() and not (one_task and state.task):
        return Action.BEGIN_TASK
    return Action.REDO_TASK if _cohort_differs(state, {*returned}) else Action.DONE


def _cohort_differs(state: RunState, returned: set[str]) -> bool:
    """Whether a site was removed, or is back that missed the task or its closing."""
    if state.position.cohort is None:
        return False
    cohort, unclosed = {*state.position.cohort}, {*state.history.rounds[-1].left_out}
    now = {*state.due()} & (cohort | returned)
    return now != cohort or bool(cohort & unclosed & returned)
