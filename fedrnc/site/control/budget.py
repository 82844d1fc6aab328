"""What a site has spent of its privacy budget, over all its runs."""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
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
    per_run: bool = False  # or for all runs together

    def allows(self, cost: float) -> bool:
        """Whether releases of this total cost are within it."""
        return cost <= cost_of(self.epsilon, self.delta) * (1 + ROUNDING)


class Release(BaseModel):
    """One draw of noise. Sending the same values again costs nothing more."""

    run: str
    cost: float
    token: str = Field(default_factory=lambda: secrets.token_hex(8))


class Account(BaseModel):
    """A site's account of its releases.

    Every release counts for every image, even for one that came later.
    """

    releases: list[Release] = []
    unbounded: list[str] = []  # the runs in which it replied without a budget
    delta: float = DELTA  # of the last budget, for saying what is spent

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / BUDGET
        return storage.load(path, cls)[0] if storage.exists(path, cls) else cls()

    def cost(self, run: str | None = None) -> float:
        """Add up the releases of one run, or of all."""
        return sum(one.cost for one in self.releases if run in (None, one.run))

    def counted(self, budget: Budget, run: str) -> float:
        """Add up the releases that count against a budget, in this run."""
        return self.cost(run if budget.per_run else None)


def charge(folder: Path, release: Release, budget: Budget) -> None:
    """Enter a release before it leaves, or refuse it."""
    with _opened(folder) as account:
        if release not in account.releases:
            if not budget.allows(account.counted(budget, release.run) + release.cost):
                raise SiteError(Problem.BUDGET_SPENT)
            account.releases, account.delta = [*account.releases, release], budget.delta


def note_unbounded(folder: Path, run: str) -> None:
    """Enter a run without a budget before its first reply leaves. No ε holds then."""
    with _opened(folder) as account:
        if run not in account.unbounded:
            account.unbounded = [*account.unbounded, run]


def spent(folder: Path) -> Budget | None:
    """Add up the site's releases, if it has made any. Unbounded ones give infinity."""
    account = Account.load(folder)
    if not account.releases:
        return None
    if account.unbounded:
        return Budget(math.inf, account.delta)
    return Budget(epsilon_of(account.cost(), account.delta), account.delta)


@contextmanager
def _opened(folder: Path) -> Iterator[Account]:
    with FileLock(folder / "budget.lock", mode=0o600):
        with failing_as(Problem.STATE_DAMAGED):
            account = Account.load(folder)
        before = account.model_copy()
        yield account
        if account != before:
            storage.save(folder / BUDGET, account, {}, private=True)
