"""Move a site through its own tasks, in order."""

from contextlib import nullcontext

import numpy as np

from fedrnc.base.progress import counted, muted
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.maths import Array
from fedrnc.protocol.messages import Problem, SiteError, failing_as
from fedrnc.site.folder.data import SiteData
from fedrnc.site.folder.own_data import OwnData
from fedrnc.site.store.plan import RetainedSamples
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.catalogue import refits
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.site import Site

CHUNK = 512  # images in memory at once, on their way to features


class SiteTasks:
    """Keeps a site's ledger and held images in step with the federation's task."""

    def __init__(
        self, state: SiteState, site: Site, data: SiteData, method: Method
    ) -> None:
        self.state, self.header, self.ledger = state, state.header, state.ledger
        self.site, self.data, self.method = site, data, method
        self.refits = refits(site.settings.method)

    def reach(self, due: int) -> None:
        """Take up the open task, or move on to the federation's new one."""
        ledger, header = self.ledger, self.header
        if not self.refits:  # its decisions change only by starting over
            self._apply_decisions()
            self._fetch_images()
        if header.task == self.site.task:
            return
        self.end()
        while header.begun < due:  # more than once after missing a whole task
            self.end()
            self._begin(header.begun)
        # What a person corrected is worth learning for as long as its file exists.
        corrected = ledger.decided & (ledger.label != ledger.given) & ~ledger.held_out
        if corrected.any() and not self.refits:
            ledger.held |= corrected
            header.open = True
            self._fetch_images()
        header.task = self.site.task

    def _begin(self, task: int) -> None:
        ledger = self.ledger
        with failing_as(Problem.DATA):
            names, held_out = self.data.begin(task)
        given = self._indices(names)
        rows = ledger.append(task, np.maximum(given, 0), held_out)
        self._apply_decisions()
        # A class is not in the table if it is dropped, or decided away on every file.
        ledger.given[rows[given < 0]] = ledger.label[rows[given < 0]]
        if not ledger.decided[rows[given < 0]].all():
            raise SiteError(Problem.DATA)  # it changed after the server was told
        if self.refits:
            ledger.held[rows] = False
            self._keep_features(rows)
        else:
            ledger.held[rows] &= ledger.trusted[rows]
            self._fetch_images()
        self.site.seed("begin", task)
        self.method.begin_task(self.site, rows[ledger.held[rows]])
        self.header.begun, self.header.open = task + 1, True
        self.header.files = self.data.fingerprint(task + 1)

    def _keep_features(self, rows: Array) -> None:
        """Pass through the backbone only those images whose features are not known."""
        data, by_row, spec = (
            self.data,
            self.state.by_row,
            self.site.architecture.pretrained,
        )
        assert spec
        features = np.zeros((len(rows), spec.width), np.float32)
        missing = np.ones(len(rows), bool)
        if isinstance(data, OwnData):
            known = RetainedSamples.load(data.folders.run).features
            for i, row in enumerate(rows):
                if (feature := known.get(data.samples[row].key)) is not None:
                    features[i], missing[i] = feature, False
        places = np.flatnonzero(missing)
        # A shard's task is one file, which is read whole.
        count = -(-len(places) // CHUNK) if isinstance(data, OwnData) else 1
        chunks = np.array_split(places, max(count, 1))
        for chunk in counted(chunks, count, "computing features"):
            with muted() if count > 1 else nullcontext():
                with failing_as(Problem.DATA):
                    images, found = data.images(rows[chunk])
                features[chunk[found]] = self.site.encode(images)
            missing[chunk[found]] = False
        before = by_row.get("features", features[:0])
        by_row["features"] = np.concatenate([before, features])
        if isinstance(data, OwnData) and missing.any():
            data.withdraw(rows[missing])

    def end(self) -> None:
        """Trim the buffers, if a task is open."""
        if self.header.open:
            self.site.seed("end", self.header.begun - 1)
            size = self.site.settings.buffer.size
            keep = np.unique(self.method.remember(self.site, size)).astype(int)
            if len(keep) > size:
                raise SiteError(Problem.TOO_MANY)
            self.state.buffer, self.header.open = self.site.trim(keep), False

    def _fetch_images(self) -> None:
        rows = np.flatnonzero(self.ledger.held & ~self.ledger.buffered)
        self.site.hold(rows[:0], self.state.buffer[:0])  # make room first
        with failing_as(Problem.DATA):
            images, found = self.data.images(rows)
        self.ledger.held[rows[~found]] = False
        self.site.hold(rows[found], images)

    def _apply_decisions(self) -> None:
        decisions = self.data.decisions()
        self.ledger.decide(
            np.array([*decisions], int), self._indices([*decisions.values()])
        )

    def _indices(self, names: list[str]) -> Array:
        loosely = not self.site.settings.data.case_sensitive
        return indices(names, self.header.classes, loosely=loosely)
