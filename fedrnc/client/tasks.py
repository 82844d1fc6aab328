"""Move a site through its own tasks, in order, and judge its samples after each."""

import numpy as np
import scipy

from fedrnc.data_prep.readers.dataset import indices
from fedrnc.learning import training
from fedrnc.maths import Array
from fedrnc.protocol.messages import Problem, SiteError, failing_as
from fedrnc.sites.data import SiteData
from fedrnc.sites.own_data import OwnData
from fedrnc.sites.state import SiteState
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import Site

CHUNK = 2048  # images in memory at once while all are judged


class SiteTasks:
    """Keeps a site's ledger and held images in step with the federation's task."""

    def __init__(
        self, state: SiteState, site: Site, data: SiteData, method: Method
    ) -> None:
        self.state, self.notes, self.ledger = state, state.notes, state.ledger
        self.site, self.data, self.method = site, data, method

    def reach(self, due: int) -> None:
        """Take up the open task, or move on to the federation's new one."""
        ledger, notes = self.ledger, self.notes
        self._apply_decisions()
        self._fetch_images()
        if notes.task == self.site.task:
            return
        self.end()
        while notes.begun < due:  # more than once after missing a whole task
            self.end()
            self._begin(notes.begun)
        # What a person corrected is worth learning for as long as its file exists.
        corrected = ledger.decided & (ledger.label != ledger.given) & ~ledger.held_out
        if corrected.any():
            ledger.held |= corrected
            notes.open = True
            self._fetch_images()
        notes.task = self.site.task

    def _begin(self, task: int) -> None:
        with failing_as(Problem.DATA):
            given = self._indices(self.data.labels(task))
        rows = self.ledger.append(task, given, self.data.held_out(task))
        self._apply_decisions()
        self._fetch_images()
        self.site.seed("begin", task)
        self.method.begin_task(self.site, rows[self.ledger.held[rows]])
        self.notes.begun, self.notes.open = task + 1, True
        self.notes.files = self.data.fingerprint(task + 1)

    def end(self) -> None:
        """Trim the buffers, if a task is open."""
        if self.notes.open:
            self.site.seed("end", self.notes.begun - 1)
            size = self.site.settings.buffer.size
            keep = np.unique(self.method.remember(self.site, size)).astype(int)
            if len(keep) > size:
                raise SiteError(Problem.TOO_MANY)
            self.state.buffer, self.notes.open = self.site.trim(keep), False

    def _fetch_images(self) -> None:
        rows = np.flatnonzero(self.ledger.held & ~self.ledger.buffered)
        self.site.hold(rows[:0], self.state.buffer[:0])  # make room first
        with failing_as(Problem.DATA):
            images, found = self.data.images(rows)
        self.ledger.held[rows[~found]] = False
        self.site.hold(rows[found], images)

    def _apply_decisions(self) -> None:
        with failing_as(Problem.STATE_DAMAGED):
            decisions = self.data.decisions()
        rows = [row for row in decisions if row < len(self.ledger.given)]
        labels = self._indices([decisions[row] or "" for row in rows])
        self.ledger.decide(np.array(rows, dtype=int), labels)

    def _indices(self, names: list[str]) -> Array:
        loosely = not self.site.settings.data.case_sensitive
        return indices(names, self.notes.classes, loosely=loosely)

    def judge_all(self, data: OwnData) -> list[tuple[int, int]]:
        """Score every sample that still has an image, with the task's final model.

        Returns, for each class, how many held-out samples were right, and of how many.
        """
        ledger, model = self.ledger, self.site.model(final_weights(self.site.received))
        with failing_as(Problem.DATA):
            data.cache.forget_deleted()
        counts = np.zeros((self.site.classes, 2), dtype=int)
        for start in range(0, len(ledger.given), CHUNK):
            chunk = np.arange(start, min(start + CHUNK, len(ledger.given)))
            held, others = chunk[ledger.held[chunk]], chunk[~ledger.held[chunk]]
            with failing_as(Problem.DATA):
                images, found = data.images(others)
            rows = np.append(held, others[found])
            inputs = self.site.encode(np.concatenate([self.site.images(held), images]))
            probabilities = scipy.special.softmax(
                training.logits(model, inputs), axis=1
            )
            verdict = self.method.judge(self.site, rows, probabilities)
            ledger.suggested[rows], ledger.score[rows] = verdict

            tested = ledger.held_out[rows] & ledger.trusted[rows]
            labels = ledger.label[rows[tested]]
            np.add.at(
                counts[:, 0], labels, probabilities[tested].argmax(axis=1) == labels
            )
            np.add.at(counts[:, 1], labels, 1)
        return [(right, total) for right, total in counts.tolist()]
