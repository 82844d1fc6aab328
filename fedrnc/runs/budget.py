"""The server's plan for the privacy budget. Each site keeps its own account too."""

import math
from dataclasses import dataclass

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.privacy.noise import ROUNDING, cost_of, total_noise
from fedrnc.runs.state import RunState

# The images of a class, in the noise on a total, with which a model has about half its
# usual accuracy. The largest of many classes' errors is greater, so more need more.
HOPELESS = 1.5
ROUNDED_UP = 0.75  # a site's size, as a share of the power of two that it announces


class NoBudget:
    """The budget of a run without `privacy.epsilon`, which may repeat any round."""

    may_repeat = True  # whether a fit or a secure sum can be given up and begun again

    def check_left(self) -> None:
        """Stop the run if it cannot pay for a further fit."""

    def check_worth(self, rounds: int) -> None:
        """Stop before a fit that the noise would drown. A task has these `rounds`."""

    def allot(self, sums: int, rounds: int) -> float:
        """Return σ for the next round, which has these sums and is one of `rounds`."""
        return 0


@dataclass
class Budget(NoBudget):
    """The budget of a run under `privacy.epsilon`. What it has spent is gone."""

    state: RunState
    epsilon: float
    may_repeat = False

    def check_left(self) -> None:
        if self._left < ROUNDING * self._whole:
            raise UserError(
                f"privacy.epsilon: the budget of {self.epsilon:g} is spent, and more "
                "would take a further fit; if all sites agree, resume with a higher one"
            )

    def check_worth(self, rounds: int) -> None:
        state, privacy = self.state, self.state.settings.privacy
        sites = [m.tasks[: state.settings.tasks] for m in state.active().values()]
        tasks = [task for site in sites for task in site]
        if (classes := len({*map(loose, state.classes_of(tasks))})) < 2:
            return
        images = sum(task.samples for task in tasks) / classes
        images *= ROUNDED_UP if state.own_data else 1
        sigma = math.sqrt(rounds * max(map(len, sites)) / self._left)
        noise = sigma * total_noise(len(sites), bool(privacy.secure_sum))
        if images < (needed := HOPELESS * noise * math.sqrt(2 * math.log(classes))):
            raise UserError(
                f"privacy.epsilon: the sites have about {images:,.0f} images of each "
                f"class, and under {needed:,.0f} the noise would drown them, so the "
                "fit has not begun; add images, or resume with a higher one"
            )

    def allot(self, sums: int, rounds: int) -> float:
        """Spend an equal share of what is left, unless this round has had its share."""
        if not sums:
            return 0
        state = self.state
        name = f"{state.position.fit_number}.{state.step}"
        if name not in state.account.spent:
            self.check_left()
            state.account.spend(name, self._left / rounds)
        return float((sums / state.account.spent[name]) ** 0.5)

    @property
    def _whole(self) -> float:
        return cost_of(self.epsilon, self.state.settings.privacy.delta)

    @property
    def _left(self) -> float:
        return self._whole - self.state.account.total


def budget_of(state: RunState) -> NoBudget:
    """Choose the budget that the run's settings ask for."""
    epsilon = state.settings.privacy.epsilon
    return Budget(state, epsilon) if epsilon else NoBudget()
