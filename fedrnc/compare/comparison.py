"""Take a comparison through its trials. Nothing here prints or exits."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fedrnc.base.errors import UserError
from fedrnc.compare.candidates import Candidate
from fedrnc.compare.costs import Costs
from fedrnc.compare.ranking import Ranking
from fedrnc.compare.record import Entry, Outcome, Record
from fedrnc.launch import run as launch
from fedrnc.protocol.events import Listener
from fedrnc.protocol.messages import Problem
from fedrnc.results.result import RESULT
from fedrnc.runs.checkpoint import CHECKPOINT, Checkpoint
from fedrnc.runs.job import exclusive

# What a site may have against one candidate, and not against the others.
OBJECTIONS = (
    Problem.POLICY_BACKBONE,
    Problem.POLICY_PATH,
    Problem.POLICY_METHOD,
    Problem.MODEL,
    Problem.DIVERGED,
)


@dataclass
class Comparison:
    """The candidates that were asked for, by their numbers in the folder's record."""

    folder: Path
    record: Record
    candidates: dict[int, Candidate]
    left_out: dict[int, str] = field(default_factory=dict)  # and why

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, candidates: list[Candidate]) -> Iterator[Self]:
        """Begin a comparison or take it up, and keep others out of its folder."""
        sites = candidates[0].settings.data.sites
        if folder.is_file() or (sites and folder.is_relative_to(sites)):
            raise UserError(f"--out: {folder} is a file, or lies inside data.sites")
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder):
            record = Record.open(folder, candidates[0].shared)
            numbered = {record.entry_for(c.values).number: c for c in candidates}
            yield cls(folder, record, numbered)

    @property
    def names(self) -> dict[int, str]:
        """The candidates' names. Those that are alike get their backbones' paths."""
        alike = Counter(candidate.name for candidate in self.candidates.values())
        return {
            number: one.name + f" ({one.settings.model.name})" * (alike[one.name] > 1)
            for number, one in self.candidates.items()
        }

    @property
    def waiting(self) -> list[Entry]:
        """The trials to come. One that was begun is first, as sites keep only one."""
        entries = (self.record.entries[n] for n in self.candidates)
        left = [e for e in entries if not (e.outcome or e.number in self.left_out)]
        return sorted(left, key=lambda entry: not self._place(entry).exists())

    def measure(self, entry: Entry) -> None:
        """Find what a candidate's backbone costs, or leave out one that cannot run."""
        try:
            settings = self.candidates[entry.number].settings
            entry.costs = entry.costs or Costs.measured(settings)
        except UserError as error:
            self.left_out[entry.number] = str(error)
        self.record.save(self.folder)

    def run(self, entry: Entry, listener: Listener) -> None:
        """Carry out a trial, or leave it out if a site objects to this candidate."""
        candidate, place = self.candidates[entry.number], self._place(entry)
        self._clear(but=place)
        job = candidate.job(place, self.record.name, entry.number)
        job.resume = (place / CHECKPOINT).exists()
        try:
            if not (place / RESULT).exists():
                launch.run(job, superlink=candidate.superlink, listener=listener)
        except UserError as error:
            if not (found := [one for one in OBJECTIONS if one in str(error)]):
                raise
            self.left_out[entry.number] = f"a site cannot take part, since {found[0]}"
        else:
            entry.outcome = Outcome.of(Checkpoint.load(place), self.record.finished)
            self.record.save(self.folder)
        self._clear()

    def ranking(self) -> Ranking:
        """Rank the candidates that have finished."""
        entries = [self.record.entries[number] for number in self.candidates]
        return Ranking(
            {entry.number: entry.outcome for entry in entries if entry.outcome},
            {entry.number: entry.costs for entry in entries if entry.costs},
        )

    def _place(self, entry: Entry) -> Path:
        return self.folder / f"trial-{self.record.name}-{entry.number}"

    def _clear(self, but: Path | None = None) -> None:
        for place in {*self.folder.glob("trial-*")} - {but}:
            shutil.rmtree(place)
