"""A site's stored verdicts, by file name."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.review.candidates import Candidate, candidates
from fedrnc.settings.naming import Naming
from fedrnc.site.folder.gone import emptied
from fedrnc.site.store.clusters import is_dismissed
from fedrnc.site.store.decisions import Files
from fedrnc.site.store.folders import StateFolders


class Status(StrEnum):
    """Says where a label stands, in the words of the review table."""

    SUSPECT = "suspect"
    UNKNOWN = "no known class"
    LOOK = "worth a look"
    UNLABELLED = "unlabelled"
    CHECK = "spot check"
    OK = "ok"
    DECIDED = "decided"
    EXCLUDED = "excluded"
    PENDING = "not scored yet"


@dataclass(frozen=True, slots=True)
class Verdict:
    """Holds the review's line for one sample. A higher `score` is more suspect.

    An unlabelled sample's `given` is empty. Its `suggested` is the model's proposal, if
    it has one, and its `score` the chance that this is wrong.
    """

    row: int
    file: str
    task: str
    given: str
    suggested: str
    score: float
    status: Status
    cluster: int | None = None  # the number of the candidate that it belongs to
    asked: bool = False  # whether it is in the random sample that waits for a check
    worth: float = 0  # what a decision would gain, if the method can tell

    @property
    def doubted(self) -> bool:
        """Whether the sample is waiting for a person's decision."""
        waiting = Status.SUSPECT, Status.UNKNOWN, Status.LOOK, Status.UNLABELLED
        return self.status in (*waiting, Status.CHECK)

    def drawn(self) -> "Verdict":
        """The verdict as part of the spot check, which a person sees in any case."""
        if self.status in (Status.OK, Status.PENDING):
            return replace(self, status=Status.CHECK, asked=True)
        return replace(self, asked=self.doubted)

    def within(self, candidate: Candidate) -> "Verdict":
        """The verdict as a member of a candidate. No label fits a scattered one."""
        if self.status in (Status.EXCLUDED, Status.PENDING):
            return self
        member = replace(self, cluster=candidate.number)
        if candidate.scattered:  # the score knows only the named classes
            return replace(member, suggested="", score=math.nan, status=Status.UNKNOWN)
        return member

    def urgency(self) -> tuple[bool, float, bool, float]:
        """A sort key: the doubted first, by their worth and then by their score."""
        score = 0 if math.isnan(self.score) else self.score
        mild = self.status in (Status.LOOK, Status.CHECK)
        return not self.doubted, -self.worth, mild, -score


class StoredSite:
    """A site's state in one run. Given a deployed site's folder, in its latest run."""

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        """Open a site's state. `root` is where its images are, if they have moved."""
        self.folders = StateFolders.find(folder)
        state, plan = self.folders.load()
        if not (state and plan):
            raise UserError(
                f"{folder} is from a benchmark; only own data has files to review"
            )
        if root and not root.is_dir():
            raise UserError(f"--data: {root} is not a folder; give the site's images")
        self.state, self.plan, self.samples = state, plan, state.samples
        self.root = root.resolve() if root else plan.outline.root
        self.settings = plan.outline.settings
        self.log, self.naming = (
            self.folders.decisions(plan.outline),
            Naming(self.settings),
        )
        self.cache = ImageCache(
            self.folders.shared, self.root, self.settings.data.frame
        )

    @cached_property
    def files(self) -> Files:
        return Files(self.samples)

    @cached_property
    def classes(self) -> list[str]:
        """The federation's classes, whose names may be newer than the last step."""
        classes = [self.naming(name) or name for name in self.state.header.classes]
        rows = zip(self.samples, self.state.ledger.given.tolist(), strict=True)
        for own, given in {(s.given, given) for s, given in rows if s.decision is None}:
            if (name := self.naming(own)) and loose(name) != loose(classes[given]):
                classes[given] = name
        return classes

    def candidates(self) -> list[Candidate]:
        """The candidates for an unnamed class that it has images of, best first.

        One is left out if a person has dismissed most of its images.
        """
        dismissed = self.files.in_force(self.log.read(), "cluster")
        return [
            one
            for one in self.all_candidates()
            if not is_dismissed(one.rows, dismissed)
        ]

    def all_candidates(self) -> list[Candidate]:
        """The candidates, dismissed or not, without the files that are gone."""
        return [
            replace(one, rows=rows)
            for one in candidates(self.state)
            if (rows := [row for row in one.rows if self.samples[row].file])
        ]

    def judged(self) -> list[Verdict]:
        """The model's verdict on each sample, whatever a person has decided since."""
        members = {row: one for one in self.candidates() for row in one.rows}
        verdicts = self.ordinary()
        return [v.within(members[v.row]) if v.row in members else v for v in verdicts]

    def ordinary(self) -> list[Verdict]:
        """The model's verdict on each sample by itself, as if it were in no candidate.

        It has none on a sample whose decision it has learned, and would only repeat.
        """
        ledger, classes, key = self.state.ledger, self.classes, cache(self.naming.key)
        columns = (ledger.given, ledger.suggested, ledger.rival, ledger.score)
        worths = ledger.worth.tolist()
        verdicts, renamed = [], cache(self.naming)
        for row, (sample, given, index, rival, score) in enumerate(
            zip(self.samples, *map(np.ndarray.tolist, columns), strict=True)
        ):
            if not sample.file:
                continue
            name = renamed(sample.given)
            if sample.decision is not None:
                index, score = NO_CLASS, math.nan
            if not sample.given:
                status = Status.UNLABELLED
                suggested = "" if index == NO_CLASS else classes[index]
            elif not name:
                name, suggested, status = sample.given, "", Status.EXCLUDED
            elif key(classes[given]) != key(name) or math.isnan(score):
                suggested, status = "", Status.PENDING
            elif index == NO_CLASS:
                name, suggested, status = classes[given], "", Status.UNKNOWN
            elif index == given and rival != NO_CLASS:
                name, suggested, status = classes[given], classes[rival], Status.LOOK
            else:
                name, suggested = classes[given], classes[index]
                status = Status.OK if index == given else Status.SUSPECT
            verdicts.append(
                Verdict(
                    row,
                    sample.file,
                    sample.task,
                    name,
                    suggested,
                    score,
                    status,
                    worth=worths[row],
                )
            )
        asked = ledger.asked.tolist()
        return [v.drawn() if asked[v.row] else v for v in verdicts]

    def verdicts(self) -> list[Verdict]:
        """List every sample's verdict, with people's decisions, by their urgency."""
        verdicts, decisions = self.judged(), self.files.in_force(self.log.read())
        for place, verdict in enumerate(verdicts):
            if verdict.row in decisions:
                label = self.naming(decisions[verdict.row].label or "")
                status = Status.DECIDED if label else Status.EXCLUDED
                verdicts[place] = replace(
                    verdict, suggested=label, status=status, asked=False, worth=0
                )
        return sorted(verdicts, key=Verdict.urgency)

    def forget_deleted(self) -> None:
        """Drop the cached images of deleted files, unless their whole task is away."""
        away = emptied(self.root, self.samples)
        spared = {sample.file for sample in self.samples if sample.task in away}
        if self.root.is_dir():
            self.cache.forget_deleted(lambda file: file not in spared)
