"""The server's plan for the privacy budget. Each site keeps its own account too."""

from fedrnc.base.errors import UserError
from fedrnc.privacy.noise import ROUNDING, cost_of
from fedrnc.runs.checkpoint import RunState
from fedrnc.server.schedule import Schedule


def cost_left(progress: RunState) -> float:
    """What the run may still spend. Nothing is an error."""
    privacy = progress.settings.privacy
    assert privacy.epsilon
    whole = cost_of(privacy.epsilon, privacy.delta)
    if (left := whole - sum(progress.spent.values())) < ROUNDING * whole:
        raise UserError(
            f"privacy.epsilon: the budget of {privacy.epsilon:g} is spent, and more "
            "would take a further fit; if all sites agree, resume with a higher one"
        )
    return left


def allot(schedule: Schedule) -> float:
    """The next round's σ: all rounds to come, in all known tasks, cost the same.

    The cost counts as spent from now on, whatever becomes of the round.
    """
    progress, remaining = schedule.progress, schedule.remaining()
    if not (records := len(remaining[0][0].sums)):
        return 0
    if (key := f"{progress.fit_number}.{progress.step}") not in progress.spent:
        tasks = max(map(progress.tasks_left, progress.active().values()))
        ahead = sum(
            bool(phase.sums) for phase, _ in remaining + tasks * schedule.rounds
        )
        progress.spent[key] = cost_left(progress) / ahead
    return float((records / progress.spent[key]) ** 0.5)
