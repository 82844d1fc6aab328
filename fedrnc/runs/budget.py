"""The server's plan for the privacy budget. Each site keeps its own account too."""

from dataclasses import dataclass

from fedrnc.base.errors import UserError
from fedrnc.privacy.noise import ROUNDING, cost_of
from fedrnc.runs.state import RunState


class NoBudget:
    """A run that may repeat whatever it likes."""

    may_repeat = True  # whether a fit or a secure sum can be given up and begun again

    def check_left(self) -> None:
        """Stop the run if it cannot pay for a further fit."""

    def allot(self, sums: int, rounds: int) -> float:
        """Return σ for the next round, which has these sums and is one of `rounds`."""
        return 0


@dataclass
class Budget(NoBudget):
    """A run under `privacy.epsilon`. What it has spent is gone."""

    state: RunState
    epsilon: float
    may_repeat = False

    def check_left(self) -> None:
        if self._left < ROUNDING * self._whole:
            raise UserError(
                f"privacy.epsilon: the budget of {self.epsilon:g} is spent, and more "
                "would take a further fit; if all sites agree, resume with a higher one"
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
    """Choose by the run's settings."""
    epsilon = state.settings.privacy.epsilon
    return Budget(state, epsilon) if epsilon else NoBudget()
