"""What a site has spent of its privacy budget, over all its runs."""

import secrets
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock
from pydantic import BaseModel, Field

from fedrnc import storage
from fedrnc.privacy.noise import ROUNDING, cost_of, epsilon_of
from fedrnc.protocol.messages import Problem, SiteError, failing_as
from fedrnc.settings.sections import DELTA

BUDGET = "budget.safetensors"


class Budget(NamedTuple):
    epsilon: float
    delta: float

    def allows(self, cost: float) -> bool:
        """Whether releases of this total cost are within it."""
        return cost <= cost_of(*self) * (1 + ROUNDING)


class Release(BaseModel):
    """One draw of noise. Sending the same values again costs nothing more."""

    run: str
    cost: float
    token: str = Field(default_factory=lambda: secrets.token_hex(8))


class Account(BaseModel):
    """Every release counts for every image, even for one that came later."""

    releases: list[Release] = []
    delta: float = DELTA  # of the last budget, for saying what is spent

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / BUDGET
        return storage.load(path, cls)[0] if storage.exists(path, cls) else cls()

    def cost(self, but: str = "") -> float:
        """Of all releases but those of one run."""
        return sum(one.cost for one in self.releases if one.run != but)


def charge(folder: Path, release: Release, budget: Budget) -> None:
    """Enter a release before it leaves, or refuse it."""
    with FileLock(folder / "budget.lock", mode=0o600):
        with failing_as(Problem.STATE_DAMAGED):
            account = Account.load(folder)
        if release in account.releases:
            return
        if not budget.allows(account.cost() + release.cost):
            raise SiteError(Problem.BUDGET_SPENT)
        account = Account(releases=[*account.releases, release], delta=budget.delta)
        storage.save(folder / BUDGET, account, {}, private=True)


def spent(folder: Path) -> Budget | None:
    """What the site's releases add up to, if it has made any."""
    account = Account.load(folder)
    if not account.releases:
        return None
    return Budget(epsilon_of(account.cost(), account.delta), account.delta)
