"""A site's own folder as the data of one run."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fedrnc.base import storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import printable
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.own.site_folder import Findings
from fedrnc.data_prep.own.survey import FolderTask, survey
from fedrnc.maths import Array
from fedrnc.protocol.messages import Problem, TaskInfo, failing_as
from fedrnc.settings.sections import Data
from fedrnc.settings.values import Values
from fedrnc.sites.state import STATE, SiteState

log = logging.getLogger(__name__)

PLAN = "plan.safetensors"
DECISIONS = "decisions.safetensors"


class Plan(BaseModel):
    """The files of each task, as the server was told. A begun task never changes."""

    root: Path
    data: Data
    tasks: list[FolderTask]


class Decisions(BaseModel):
    """The label that a person chose for a file; None to leave the file out."""

    labels: dict[str, str | None] = {}


class OwnData:
    """`home` holds what a site's runs share, the cache and the decisions."""

    def __init__(self, home: Path, run_state: Path) -> None:
        self.home, self.run_state = home, run_state

    def rescan(self, root: Path, data: Data) -> Findings:
        """Look for new tasks and deleted files."""
        begun = []
        if (self.run_state / STATE).exists():
            with failing_as(Problem.STATE_DAMAGED):
                begun = self.plan.tasks[: SiteState.load(self.run_state).notes.begun]
        tasks, findings = survey(root, data, self.home, begun)
        if not findings.errors:
            self.plan = Plan(root=root, data=data, tasks=tasks)
            storage.save(self.run_state / PLAN, self.plan, {})
        return findings

    @cached_property
    def plan(self) -> Plan:
        """It is read from the run's state, where the last `rescan` left it."""
        return storage.load(self.run_state / PLAN, Plan)[0]

    @cached_property
    def files(self) -> list[str]:
        """These are the samples' paths through all tasks, in the ledger's order."""
        return [file for task in self.plan.tasks for file in task.labels]

    @property
    def cache(self) -> ImageCache:
        return ImageCache(self.home, self.plan.root, self.plan.data.size)

    def describe(self) -> tuple[list[TaskInfo], Values]:
        tasks = self.plan.tasks
        return [TaskInfo(classes=t.classes, samples=len(t.labels)) for t in tasks], {}

    def labels(self, task: int) -> list[str]:
        return [*self.plan.tasks[task].labels.values()]

    def held_out(self, task: int) -> Array:
        """A file's path decides, so it stays on its side whatever else changes."""
        data = self.plan.data
        digests = (
            hashlib.sha256(f.encode()).digest() for f in self.plan.tasks[task].labels
        )
        draws = np.array([int.from_bytes(digest[:4]) / 2**32 for digest in digests])
        return draws < (0 if data.test else data.hold_out)

    def images(self, rows: Array) -> tuple[Array, Array]:
        files = [self.files[row] for row in rows]
        images, found = self.cache.read(files)
        # A file that exists must not pass for deleted because the cache was.
        if lost := [
            f
            for f, ok in zip(files, found, strict=True)
            if not ok and (self.plan.root / f).exists()
        ]:
            self.cache.add(lost)
            return self.cache.read(files)
        return images, found

    def fingerprint(self, tasks: int) -> str:
        text = "".join(task.model_dump_json() for task in self.plan.tasks[:tasks])
        return hashlib.sha256(text.encode()).hexdigest() if tasks else ""

    def truth(self) -> None:
        return None

    def decisions(self) -> dict[int, str | None]:
        chosen = self.read_decisions().labels
        return {
            row: chosen[file] for row, file in enumerate(self.files) if file in chosen
        }

    def read_decisions(self) -> Decisions:
        """Read a person's decisions by file. All of the site's runs share them."""
        path = self.home / DECISIONS
        return storage.load(path, Decisions)[0] if path.exists() else Decisions()


def report(findings: Findings, site: str, most: int | None = None) -> None:
    """Name the problems in the site's own log, and stop at an error."""
    for warning in findings.warnings[:most]:
        log.warning("Warning: %s: %s", site, printable(warning))
    if most and (more := len(findings.warnings[most:])):
        log.warning("Warning: %s: %d more; `fedrnc check` lists them all", site, more)
    if findings.errors:
        raise UserError(f"{site}: {printable(findings.errors[0])}")
