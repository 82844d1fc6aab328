"""Move a site through its own tasks: with buffers of images, or with all features."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import scipy

from fedrnc import learning, storage
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.learning import backbones
from fedrnc.maths import Array, Arrays
from fedrnc.maths.blocks import Lazy, blocks, stacked
from fedrnc.protocol.messages import Problem, SiteError, failing_as
from fedrnc.protocol.progress import counted, muted
from fedrnc.site.folder.data import SiteData
from fedrnc.site.store.features import KnownFeatures
from fedrnc.site.store.plan import RetainedSamples
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.storage import Table
from fedrnc.strategies.catalogue import build_method, refits
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import MEMO, Site
from fedrnc.strategies.interface.sums import add_up


class Lifecycle(ABC):
    """Keeps a site's ledger and its inputs in step with the federation's task."""

    def __init__(
        self,
        state: SiteState,
        site: Site,
        data: SiteData,
        method: Method,
        folder: Path | None = None,
        last_fit: SiteState | None = None,
    ) -> None:
        """The state is saved in `folder`, and may take the place of a `last_fit`."""
        self.folder, self.last_fit = folder, last_fit
        self.state, self.header, self.ledger = state, state.header, state.ledger
        self.site, self.data, self.method = site, data, method

    def reach(self, due: int) -> None:
        """Take up the open task, or move on to the federation's new one."""
        if self.header.task == self.site.task:
            return
        self.end()
        while self.header.begun < due:  # more than once after missing a whole task
            self.end()
            self._begin(self.header.begun)
        self.header.task = self.site.task

    def end(self) -> None:
        """Trim the buffers, if a task is open."""
        if self.header.open:
            self.site.seed("end", self.header.begun - 1)
            size = self.site.settings.buffer.size
            keep = np.unique(self.method.remember(self.site, size)).astype(int)
            if len(keep) > size:
                raise SiteError(Problem.TOO_MANY)
            self.state.buffer = self.site.trim(self._with_pixels(keep))
            self.header.open = False

    def probabilities(self, rows: Array, weights: Arrays | None = None) -> Array:
        """Return (rows, classes) by the final model, or by one with these weights.

        `rows` ascend. An image that is gone gets NaN.
        """
        site = self.site
        if weights is None:
            if (known := self.method.final_probabilities(site, rows)) is not None:
                return known
            weights = final_weights(site.received)
        model = site.model(weights)
        found = np.full((len(rows), len(weights["head.bias"])), np.nan, np.float32)
        for part in blocks(len(rows)):
            shown, inputs = self.inputs(rows[part])
            logits = learning.training.logits(model, inputs)
            found[np.searchsorted(rows, shown)] = scipy.special.softmax(logits, axis=1)
        return found

    @abstractmethod
    def inputs(self, rows: Array) -> tuple[Array, Array]:
        """Return those of the rows that a model can still be shown, and its inputs."""

    @abstractmethod
    def predict_alone(self, rows: Array) -> Array | None:
        """Return out-of-sample probabilities by the site's own model, if it has one."""

    @abstractmethod
    def _take_up(self, rows: Array) -> None:
        """Make the inputs of a new task's rows ready."""

    def _with_pixels(self, rows: Array) -> Array:
        """Have the images of these held rows at hand, and return those that are."""
        return rows

    def _begin(self, task: int) -> None:
        ledger = self.ledger
        with failing_as(Problem.DATA):
            names, held_out = self.data.begin(task)
        given = self._indices(names)
        rows = ledger.append(task, given, held_out)
        self._apply_decisions()
        if (ledger.unlabelled[rows] & np.array([*map(bool, names)], bool)).any():
            raise SiteError(Problem.DATA)  # it changed after the server was told
        # A class is not in the table if it is dropped, or decided away on every file.
        ledger.adopt(rows[(given < 0) & ledger.decided[rows]])
        self._take_up(rows)
        self.site.seed("begin", task)
        self.method.begin_task(self.site, rows[ledger.held[rows]])
        self.header.begun, self.header.open = task + 1, True
        self.header.files = self.data.fingerprint(task + 1)

    def _computed(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield places in `rows`, with the features of those that still have a file.

        An image is not read if the machine's cache has its feature.
        """
        chunks = self.data.chunks(np.arange(len(rows)))
        for chunk in counted(chunks, len(chunks), "computing features"):
            if keys := self.data.keys(rows[chunk]):
                with failing_as(Problem.MODEL):
                    features, found = backbones.feature_cache.cached(
                        self.site.architecture, keys, self.site.device
                    )
                yield chunk[found], features
                chunk = chunk[~found]
            with muted() if len(chunks) > 1 else nullcontext():
                with failing_as(Problem.DATA):
                    images, found = self.data.images(rows[chunk])
                features = self.site.encode(images)
            yield chunk[found], features

    def _apply_decisions(self) -> None:
        decisions = self.data.decisions()
        self.ledger.decide(
            np.array([*decisions], int), self._indices([*decisions.values()])
        )

    def _indices(self, names: list[str]) -> Array:
        loosely = not self.site.settings.data.case_sensitive
        return indices(names, self.header.classes, loosely=loosely)


class Incremental(Lifecycle):
    """The lifecycle of a site that holds the images of its open task and buffers."""

    def reach(self, due: int) -> None:
        ledger, moves_on = self.ledger, self.header.task != self.site.task
        self._apply_decisions()
        self._fetch_images()
        super().reach(due)
        # What a person corrected is worth learning for as long as its file exists.
        corrected = ledger.decided & (ledger.label != ledger.given) & ~ledger.held_out
        if moves_on and corrected.any():
            ledger.held |= corrected
            self.header.open = True
            self._fetch_images()

    def inputs(self, rows: Array) -> tuple[Array, Array]:
        held, others = rows[self.ledger.held[rows]], rows[~self.ledger.held[rows]]
        with failing_as(Problem.DATA):
            images, found = self.data.images(others)
        inputs = np.concatenate([self.site.inputs(held), self.site.encode(images)])
        return np.append(held, others[found]), inputs

    def predict_alone(self, rows: Array) -> None:
        return None

    def _take_up(self, rows: Array) -> None:
        self.ledger.held[rows] &= self.ledger.trusted[rows]
        self._fetch_images()

    def _fetch_images(self) -> None:
        rows = np.flatnonzero(self.ledger.held & ~self.ledger.buffered)
        self.site.hold(rows[:0], self.state.buffer[:0])  # make room first
        if self._streams and len(rows):
            places, features = map(
                np.concatenate, zip(*self._computed(rows), strict=True)
            )
            found = rows[places[order := np.argsort(places)]]
            images = Lazy(lambda index: self._read_all(found[index]), len(found))
            self.ledger.held[np.setdiff1d(rows, found)] = False
            self.site.hold(found, images, features[order])
        else:
            self._hold_pixels(rows)

    @property
    def _streams(self) -> bool:
        """Whether the open task's features will do, in place of its pixels."""
        return self.site.own_data and self.site.architecture.frozen

    def _with_pixels(self, rows: Array) -> Array:
        if not self._streams:
            return rows
        new = rows[self.ledger.held[rows] & ~self.ledger.buffered[rows]]
        return np.setdiff1d(rows, self._hold_pixels(new))

    def _hold_pixels(self, rows: Array) -> Array:
        """Hold the images of these rows, and return those whose files are gone."""
        with failing_as(Problem.DATA):
            images, found = self.data.images(rows)
        self.ledger.held[gone := rows[~found]] = False
        self.site.hold(rows[found], images)
        return np.asarray(gone)

    def _read_all(self, rows: Array) -> Array:
        with failing_as(Problem.DATA):
            images, found = self.data.images(rows)
        if not found.all():
            raise SiteError(Problem.DATA)
        return images


class Refit(Lifecycle):
    """The lifecycle of a site that holds every frozen feature, and no image.

    Any change makes it start over.
    """

    def inputs(self, rows: Array) -> tuple[Array, Array]:
        return rows, self.site.outputs(rows)

    def predict_alone(self, rows: Array) -> Array | None:
        if (
            self.method.spec.adapts
        ):  # an adapter of its own would double the site's work
            return None
        alone = self.fit_alone()
        model = alone.model(final_weights(alone.received))

        def predicted(part: slice) -> Array:
            logits = alone.logits(model, rows[part])
            probabilities = scipy.special.softmax(logits, axis=1)
            return self.method.out_of_sample(alone, rows[part], probabilities)

        return stacked(predicted, blocks(len(rows)))

    def fit_alone(self) -> Site:
        """Return the site as it would end a fit without any other."""
        alone, settings = copy.copy(self.site), self.site.settings
        exact = settings.privacy.model_copy(update={"blur": False})  # nothing is sent
        alone.settings = settings.model_copy(update={"privacy": exact})
        alone.ledger = copy.deepcopy(self.ledger)
        alone.stored = {MEMO: self.site.stored.get(MEMO, {})}
        records = {"weights": self.site.received["weights"]}
        for phase in build_method(alone.settings, alone.architecture).phases():
            for _ in range(phase.rounds):
                if phase.until(records):
                    break
                alone.received = {n: records[n] for n in ("weights", *phase.receives)}
                totals = add_up(phase.sends, records, [phase.step(alone)])
                records |= phase.update(records, totals)
        alone.received = records
        return alone

    def _take_up(self, rows: Array) -> None:
        """Pass through the backbone only those images whose features are not known."""
        self.ledger.held[rows] = False
        by_row, spec = self.state.by_row, self.site.architecture.pretrained
        assert spec
        self.header.width = spec.width
        none = np.zeros((0, spec.outputs), spec.dtype)
        known, sources = self._known(rows)
        tables, wanted = [Table.of(none) if known is None else known], sources < 0
        made = [np.zeros(0, int)]

        def new() -> Iterator[Array]:
            yield none
            for places, features in self._computed(rows[wanted]):
                made.append(places)
                yield features.astype(spec.dtype, copy=False)

        folder = self.folder and storage.parts_folder(self.folder / STATE)
        tables.append(Table.written(new(), folder))
        places = np.flatnonzero(wanted)[np.concatenate(made)]
        sources[places] = len(tables[0]) + np.arange(len(places))
        before = Table.of(by_row.get("features", none))
        by_row["features"] = Table.joined([before, Table.joined(tables).take(sources)])
        if (sources < 0).any():
            self.data.withdraw(rows[sources < 0])

    def _known(self, rows: Array) -> tuple[Table | None, Array]:
        """The features that earlier fits left, and each row's place there or -1."""
        known = KnownFeatures()
        with failing_as(Problem.STATE_DAMAGED):
            if self.folder:
                known |= RetainedSamples.load(self.folder).features
            if self.last_fit:
                known |= self.last_fit.features_by_key()
            if not (known and known.table):
                return None, np.full(len(rows), -1)
            known.table.check()
        return known.table, known.find(map(self.state.samples.__getitem__, rows))


def lifecycle_for(method: str) -> type[Lifecycle]:
    """Choose a refit or incremental tasks, by the run's method."""
    return Refit if refits(method) else Incremental
