"""A site's stored verdicts, by file name."""

import logging
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.settings.naming import Naming
from fedrnc.sites.decisions import in_force
from fedrnc.sites.home import Home

log = logging.getLogger(__name__)


class Status(StrEnum):
    """Says where a label stands, in the words of the review table."""

    SUSPECT = "suspect"
    UNKNOWN = "no known class"
    LOOK = "worth a look"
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
        return self.status in (Status.SUSPECT, Status.UNKNOWN, Status.LOOK)


class StoredSite:
    """A site's state in one run. Given a deployed site's folder, in its latest run."""

    def __init__(self, folder: Path) -> None:
        self.home = Home.find(folder)
        state, plan = self.home.load()
        if not (state and plan):
            raise UserError(
                f"{folder} is from a benchmark; only own data has files to review"
            )
        self.state, self.plan, self.samples = state, plan, state.samples
        self.root, self.settings = plan.outline.root, plan.outline.settings
        self.log, self.naming = self.home.decisions(plan.outline), Naming(self.settings)
        self.cache = ImageCache(self.home.shared, self.root, self.settings.data.frame)

    def verdicts(self) -> list[Verdict]:
        """One for every sample that the site has, the most suspect first."""
        ledger, decisions = self.state.ledger, in_force(self.log.read(), self.samples)
        classes = [self.naming(name) or name for name in self.state.notes.classes]
        for sample, given in zip(self.samples, ledger.given.tolist(), strict=True):
            name = self.naming(sample.given)  # it may be newer than the last step
            if (
                name
                and sample.decision is None
                and loose(name) != loose(classes[given])
            ):
                classes[given] = name
        columns = (ledger.given, ledger.suggested, ledger.rival, ledger.score)
        verdicts = []
        for row, (sample, given, index, rival, score) in enumerate(
            zip(self.samples, *map(np.ndarray.tolist, columns), strict=True)
        ):
            name = self.naming(sample.given)
            in_table = self.naming.key(classes[given]) == self.naming.key(name)
            suggested, status = classes[index], Status.SUSPECT
            if row in decisions or not name:
                suggested = (
                    self.naming(decisions[row].label or "") if row in decisions else ""
                )
                status = Status.DECIDED if suggested else Status.EXCLUDED
            elif np.isnan(score) or not in_table:
                suggested, status = "", Status.PENDING
            elif index == NO_CLASS:
                suggested, status = "", Status.UNKNOWN
            elif index == given and rival != NO_CLASS:
                suggested, status = classes[rival], Status.LOOK
            elif index == given:
                status = Status.OK
            name = classes[given] if in_table else name or sample.given
            if sample.file:
                verdicts.append(
                    Verdict(
                        row, sample.file, sample.task, name, suggested, score, status
                    )
                )
        return sorted(
            verdicts,
            key=lambda v: (
                not v.doubted,
                v.status == Status.LOOK,
                -np.nan_to_num(v.score),
            ),
        )

    def forget_deleted(self) -> None:
        """Drop the cached images of deleted files, unless the whole folder is away."""
        if self.root.is_dir():
            self.cache.forget_deleted()
        else:
            log.warning("Warning: %s is missing; only buffered images show", self.root)

    def exists(self, row: int) -> bool:
        """Whether there is still a picture of this sample."""
        file = self.root / self.samples[row].file
        return bool(self.state.ledger.buffered[row]) or file.is_file()

    def images(self, rows: list[int]) -> dict[int, Array]:
        """The pictures that there still are of these samples."""
        buffered = np.flatnonzero(self.state.ledger.buffered).tolist()
        buffer = dict(zip(buffered, self.state.buffer, strict=True))
        others = np.array([r for r in rows if r not in buffer and self.exists(r)], int)
        images, found = self.cache.read(
            [(self.samples[r].file, self.samples[r].digest) for r in others]
        )
        cached = dict(zip(others[found].tolist(), images, strict=True))
        return {row: buffer[row] for row in rows if row in buffer} | cached
