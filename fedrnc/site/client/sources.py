"""Where a site's samples come from: a benchmark's shard, or its own folder."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fedrnc.data_prep.benchmark.shards import MANIFEST, Shard
from fedrnc.data_prep.own.image_cache import Offer
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.learning import backbones
from fedrnc.model_store.store import ModelStore
from fedrnc.protocol.messages import (
    JoinReply,
    JoinRequest,
    Problem,
    SiteError,
    TrainRequest,
)
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.site.folder.data import SiteData
from fedrnc.site.folder.gone import TasksGoneError
from fedrnc.site.folder.own_data import OwnData
from fedrnc.site.folder.rescan import report, rescan
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline, RetainedSamples
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.catalogue import refits, sees_the_truth, specs_of

if TYPE_CHECKING:
    from fedrnc.site.client.lifecycle import Lifecycle


@dataclass(frozen=True)
class BenchmarkShard:
    """A folder that `fedrnc split` or a simulation wrote."""

    site: str
    path: Path
    own = False

    def describe(self, request: JoinRequest) -> JoinReply:
        """Tell the server of the site's tasks."""
        tasks, recipe = self._shard(request.settings).describe()
        return JoinReply(name=self.site, tasks=tasks, recipe=recipe)

    def open(self, state: SiteState, settings: Settings) -> SiteData:
        """Open the data for a step."""
        return self._shard(settings)

    def close_task(self, lifecycle: Lifecycle) -> dict[str, object]:
        """Add nothing to the last summary: the server tests a benchmark's model."""
        return {}

    def compare(self, lifecycle: Lifecycle, request: TrainRequest) -> dict[str, object]:
        """Compare nothing: a benchmark's site gets no model."""
        return {}

    def _shard(self, settings: Settings) -> Shard:
        return Shard(self.path, true_labels=sees_the_truth(settings.method))


@dataclass(frozen=True)
class OwnFolder:
    """A folder of the site's own images."""

    site: str
    path: Path
    folders: StateFolders
    device: str | None = None  # overrides the run's setting
    scanned: bool = False  # whether the simulation's launcher has just looked at it
    own = True

    def describe(self, request: JoinRequest) -> JoinReply:
        """Look at the folder as it is now, and tell the server of its tasks."""
        try:
            outline = Plan.load(self.folders.run).outline if self.scanned else None
            if not outline or outline.waits:
                outline = self.scan(request.settings, request.architecture)
        except TasksGoneError as error:
            raise SiteError(Problem.IMAGES_GONE) from error
        return JoinReply(name=self.site, tasks=outline.tasks, revision=outline.revision)

    def open(self, state: SiteState, settings: Settings) -> SiteData:
        """Open the data for a step."""
        if (plan := Plan.load(self.folders.run)).outline.waits:
            raise SiteError(Problem.IMAGES_GONE)
        return OwnData(self.folders, state, plan)

    def close_task(self, lifecycle: Lifecycle) -> dict[str, object]:
        """Judge the labels and test the model. Returns fields of the last summary."""
        from fedrnc.site.client.judging import judge_all

        counts, run = judge_all(lifecycle), self.folders.run
        if lifecycle.header.begun == len(Plan.load(run).outline.tasks):
            # The state has all the others by now.
            RetainedSamples.load(run).only(lambda sample: sample.kept).save(run)
        return counts

    def compare(self, lifecycle: Lifecycle, request: TrainRequest) -> dict[str, object]:
        """Compare the model with earlier ones. Returns fields of the last summary."""
        from fedrnc.site.client.comparing import compare_models

        outline = Plan.load(self.folders.run).outline
        if outline.refits and lifecycle.header.begun < len(outline.tasks):
            return {}  # the images of its later tasks would pass for deleted
        return compare_models(
            lifecycle, ModelStore(self.folders.run), request.baselines
        )

    def scan(
        self, settings: Settings, architecture: Architecture | None
    ) -> PlanOutline:
        """Look at the folder, and log its problems."""
        outline, findings = self.look(settings, architecture)
        report(findings, self.site)
        return outline

    def look(
        self, settings: Settings, architecture: Architecture | None
    ) -> tuple[PlanOutline, Findings]:
        """Bring the plan up to date with the folder, unless that has errors.

        With an `architecture`, it starts on the new images' frozen features meanwhile.
        """
        one_task = any(spec.one_task for spec in specs_of(settings.method))
        wanted = PlanOutline(
            root=self.path,
            settings=settings,
            refits=refits(settings.method),
            most_tasks=1 if one_task else settings.tasks,
        )
        ahead: AbstractContextManager[Offer | None] = nullcontext()
        if architecture and architecture.frozen:
            device = self.device or settings.device
            ahead = backbones.prefetch.prefetching(architecture, device)
        with self.folders.locked(), ahead as offer:
            return rescan(self.folders, wanted, offer)


Source = BenchmarkShard | OwnFolder


def source_at(
    site: str, path: Path, folders: StateFolders, device: str | None, scanned: bool
) -> Source:
    """Open a folder as a benchmark's shard or as own data, by what it holds."""
    if (path / MANIFEST).exists():
        return BenchmarkShard(site, path)
    return OwnFolder(site, path, folders, device, scanned)
