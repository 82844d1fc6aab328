"""A site's own folder as the data of one run."""

import math
import os
from collections.abc import Container
from functools import cached_property

import numpy as np

from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.maths import Array
from fedrnc.protocol.messages import Problem, SiteError
from fedrnc.settings.naming import Naming
from fedrnc.site.folder.gone import emptied
from fedrnc.site.store.clusters import Clusters, is_dismissed
from fedrnc.site.store.decisions import Files
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan
from fedrnc.site.store.samples import Sample
from fedrnc.site.store.state import SiteState

CHUNK = 512  # images in memory at once, on their way to features


class OwnData:
    """A site's own folder, as the `SiteData` of one run.

    Class names leave here as the federation has them, after `classes.rename`.
    """

    def __init__(self, folders: StateFolders, state: SiteState, plan: Plan) -> None:
        self.folders, self.state, self.plan = folders, state, plan
        settings = plan.outline.settings
        self.naming = Naming(settings)
        self.cache = ImageCache(folders.shared, plan.outline.root, settings.data.frame)

    @cached_property
    def samples(self) -> list[Sample]:
        """The state's samples, read on demand: most steps of a refit need none."""
        return self.state.samples

    def begin(self, task: int) -> tuple[list[str], Array]:
        new = self.plan.samples(task)
        self.state.samples = self.samples = self.samples + new
        self.state.header.tasks.append(self.plan.outline.tasks[task])
        self.state.header.unlearned = False
        self.state.header.revision = self.plan.outline.revision
        labels = [self.naming(sample.given) for sample in new]
        return labels, np.array([sample.held_out for sample in new], bool)

    def images(self, rows: Array) -> tuple[Array, Array]:
        samples = [self.samples[row] for row in rows]
        images, found = self.cache.read([(s.file, s.digest) for s in samples])
        lacking = {samples[place].task for place in np.flatnonzero(~found)}
        if lacking and lacking & emptied(self.cache.root, self.samples):
            raise SiteError(Problem.IMAGES_GONE)  # since the last look at the folder
        return images, found

    def keys(self, rows: Array) -> list[bytes]:
        """A file that has gone gets an empty key, so that `images` decides on it."""
        samples, root = (self.samples[row] for row in rows), self.cache.root
        return [
            bytes.fromhex(s.key) if os.access(root / s.file, os.F_OK) else b""
            for s in samples
        ]

    def chunks(self, places: Array) -> list[Array]:
        return np.array_split(places, max(math.ceil(len(places) / CHUNK), 1))

    def withdraw(self, rows: Array) -> None:
        self.state.withdraw(rows)
        self.samples = self.state.samples

    def unnamed(self, found: Clusters) -> list[int]:
        """List the rows in candidates that no label fits, and nobody has dismissed."""
        rows = list[int]()
        for place in np.flatnonzero(found.scattered):
            members = found.rows[found.places == place].tolist()
            members = [row for row in members if self.samples[row].file]
            rows += [] if is_dismissed(members, self._dismissed) else members
        return rows

    @cached_property
    def _dismissed(self) -> Container[int]:
        log = self.folders.decisions(self.plan.outline)
        return Files(self.samples).in_force(log.read(), "cluster")

    def fingerprint(self, tasks: int) -> str:
        return ""  # the state itself says what its rows are

    def truth(self) -> None:
        return None

    def decisions(self) -> dict[int, str]:
        """Return the labels that people chose, by row.

        They include the operator's decisions: a dropped class's samples are not used.
        """
        names = {label: self.naming(label) for label in {s.label for s in self.samples}}
        return {
            row: names[sample.label]
            for row, sample in enumerate(self.samples)
            if sample.decision is not None
            or not (names[sample.label] or sample.unlabelled)
        }
