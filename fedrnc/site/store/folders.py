"""A site's state folder: what its runs share, and one run's state and plan."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.folders import keep_private
from fedrnc.site.store.decisions import DecisionLog
from fedrnc.site.store.plan import PLAN, Plan, PlanOutline
from fedrnc.site.store.state import STATE, SiteHeader, SiteState


@dataclass(frozen=True)
class StateFolders:
    """A site's two state folders: the one that its runs share, and one run's.

    In a simulation, both folders are one.
    """

    shared: Path  # the image cache and the decisions
    run: Path

    @classmethod
    def find(cls, folder: Path) -> Self:
        """Find the folders from the one that a user names.

        A deployed site's folder leads to its latest run.
        """
        folder = folder.resolve()
        if (folder / STATE).exists():
            deployed = SiteState.load(folder).header.run == folder.name
            return cls(folder.parent if deployed else folder, folder)
        if sites := sorted(folder.glob(f"sites/*/{STATE}")):
            raise UserError(
                f"{folder} is a whole run; name a site, such as "
                + shlex.quote(str(sites[0].parent))
            )
        runs = [path.parent for path in folder.glob(f"*/{STATE}")]
        if not runs:
            raise UserError(
                f"{folder} holds no state; give a --state folder, or RUN/sites/NAME"
            )
        latest = max(runs, key=lambda run: (run / STATE).stat().st_mtime)
        if SiteState.load(latest).header.run != latest.name:
            one = shlex.quote(str(latest))
            raise UserError(f"{folder} holds several sites; name one, such as {one}")
        return cls(folder, latest)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock on the run's folder.

        A late step may still be running when the next message comes.
        """
        for folder in {self.shared, self.run}:
            keep_private(folder)
        with FileLock(self.run / "lock", mode=0o600):
            yield

    def load(self) -> tuple[SiteState | None, Plan | None]:
        """Load the state and, with own data, the plan, as far as the run has come."""
        begun = storage.exists(self.run / STATE, SiteHeader)
        state = SiteState.load(self.run) if begun else None
        planned = storage.exists(self.run / PLAN, PlanOutline)
        return state, Plan.load(self.run) if planned else None

    def decisions(self, outline: PlanOutline) -> DecisionLog:
        simulated = outline.settings.data.sites is not None
        return DecisionLog(self.shared, outline.root if simulated else None)
