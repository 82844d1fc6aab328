"""A site's stored verdicts, by file name."""

import logging
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.sites.own_data import PLAN, OwnData
from fedrnc.sites.state import STATE, SiteState

log = logging.getLogger(__name__)


class Status(StrEnum):
    """Says where a label stands, in the words of the review table."""

    SUSPECT = "suspect"
    UNKNOWN = "no known class"
    OK = "ok"
    DECIDED = "decided"
    EXCLUDED = "excluded"
    PENDING = "not scored yet"


@dataclass(frozen=True)
class Verdict:
    """Holds the review's line for one sample. A higher `score` is more suspect."""

    row: int
    file: str
    task: str
    given: str
    suggested: str
    score: float
    status: Status

    @property
    def doubted(self) -> bool:
        """Whether the label is waiting for a person's decision."""
        return self.status in (Status.SUSPECT, Status.UNKNOWN)


class StoredSite:
    """A site's state in one run. Given a deployed site's folder, in its latest run."""

    def __init__(self, folder: Path) -> None:
        folder = _run_state(folder.resolve())
        self.state = SiteState.load(folder)
        if not (folder / PLAN).exists():
            raise UserError(
                f"{folder} is from a benchmark; only own data has files to review"
            )
        deployed = folder.name == self.state.notes.run
        self.data = OwnData(folder.parent if deployed else folder, folder)
        if self.data.fingerprint(self.state.notes.begun) != self.state.notes.files:
            raise UserError(
                f"the files in {folder} do not belong together; restore all"
            )

    def verdicts(self) -> list[Verdict]:
        """One for every sample seen, the most suspect first."""
        ledger, classes = self.state.ledger, self.state.notes.classes
        decisions, tasks = self.data.decisions(), self.data.plan.tasks
        columns = (ledger.task, ledger.given, ledger.suggested, ledger.score)
        verdicts = []
        for row, (task, given, index, score) in enumerate(
            zip(*map(np.ndarray.tolist, columns), strict=True)
        ):
            suggested, status = classes[index], Status.SUSPECT
            if row in decisions:
                suggested = decisions[row] or ""
                status = Status.DECIDED if suggested else Status.EXCLUDED
            elif np.isnan(score):
                suggested, status = "", Status.PENDING
            elif index == NO_CLASS:
                suggested, status = "", Status.UNKNOWN
            elif index == given:
                status = Status.OK
            file, name = self.data.files[row], tasks[task].name
            verdicts.append(
                Verdict(row, file, name, classes[given], suggested, score, status)
            )
        return sorted(verdicts, key=lambda v: (not v.doubted, -np.nan_to_num(v.score)))

    def forget_deleted(self) -> None:
        """Drop the cached images of deleted files, and only warn if that is refused."""
        try:
            self.data.cache.forget_deleted()
        except UserError as error:
            log.warning("Warning: %s; only buffered images are shown", error)

    def exists(self, row: int) -> bool:
        """Whether there is still a picture of this sample."""
        file = self.data.plan.root / self.data.files[row]
        return bool(self.state.ledger.buffered[row]) or file.exists()

    def images(self, rows: list[int]) -> dict[int, Array]:
        """The pictures that there still are of these samples."""
        buffered = np.flatnonzero(self.state.ledger.buffered).tolist()
        buffer = dict(zip(buffered, self.state.buffer, strict=True))
        others = np.array([r for r in rows if r not in buffer and self.exists(r)], int)
        images, found = self.data.images(others)
        cached = dict(zip(others[found].tolist(), images, strict=True))
        return {row: buffer[row] for row in rows if row in buffer} | cached


def _run_state(folder: Path) -> Path:
    if (folder / STATE).exists():
        return folder
    if sites := sorted(folder.glob(f"sites/*/{STATE}")):
        raise UserError(
            f"{folder} is a whole run; name a site, such as {sites[0].parent}"
        )
    runs = [path.parent for path in folder.glob(f"*/{STATE}")]
    if not runs:
        raise UserError(
            f"{folder} holds no state; give a --state folder, or RUN/sites/NAME"
        )
    latest = max(runs, key=lambda run: (run / STATE).stat().st_mtime)
    if SiteState.load(latest).notes.run != latest.name:
        raise UserError(f"{folder} holds several sites; name one, such as {latest}")
    return latest
