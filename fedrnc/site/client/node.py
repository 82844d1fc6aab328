"""Who a node is, and where its files are."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.names import SITE_NAME, listed
from fedrnc.data_prep.benchmark.shards import MANIFEST, Shard, site_name
from fedrnc.data_prep.own.image_cache import Offer
from fedrnc.learning import backbones
from fedrnc.maths import Records
from fedrnc.protocol.messages import (
    Hardware,
    JoinReply,
    JoinRequest,
    Problem,
    SiteError,
    TrainRequest,
    failing_as,
    problem_of,
)
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.site.control.budget import Budget
from fedrnc.site.control.policy import Policy
from fedrnc.site.folder.data import SiteData
from fedrnc.site.folder.own_data import OwnData
from fedrnc.site.folder.rescan import report, rescan
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.strategies.catalogue import refits, sees_the_truth, specs_of

log = logging.getLogger(__name__)

NodeConfig = Mapping[str, bool | int | float | str]
OPTIONAL = ("keys", "policy")  # paths in it


def simulated_nodes(config: NodeConfig) -> int:
    """How many nodes Flower simulates; 0 if this one is deployed."""
    return 0 if "site" in config else int(config.get("num-partitions", 0))


@dataclass(frozen=True)
class Node:
    """One site: its name, and its folders."""

    name: str
    data: Path
    folders: StateFolders
    device: str | None = None  # overrides the run's setting
    simulated: bool = True
    keys: Path | None = None  # its bundle from `fedrnc provision`
    policy: Policy | None = None
    plugins: set[str] = field(default_factory=set)  # the modules that it has approved

    @classmethod
    def from_config(cls, config: NodeConfig, greeting: JoinRequest) -> Self:
        """A simulated site by its partition, or a deployed one by its node config."""
        if simulated_nodes(config):
            partition, sites = int(config["partition-id"]), greeting.settings.data.sites
            name = greeting.own_sites[partition] if sites else site_name(partition)
            state = greeting.folder / "sites" / name
            return cls(
                name,
                (sites or greeting.folder / "data") / name,
                StateFolders(state, state),
            )
        name = str(config.get("site", ""))
        if not re.fullmatch(SITE_NAME, name) or not {"data", "state"} <= {*config}:
            raise SiteError(Problem.CONFIG)
        data, state = (Path(str(config[key])).expanduser() for key in ("data", "state"))
        device = str(config.get("device", "")) or None
        keys, file = (Path(str(config[k])) if k in config else None for k in OPTIONAL)
        with failing_as(Problem.POLICY_FILE):
            policy = Policy.load(file) if file else None
        plugins = {*listed(str(config.get("plugins", "")))}
        folders = StateFolders(state, state / greeting.run)
        return cls(name, data, folders, device, False, keys, policy, plugins)

    @property
    def least_peers(self) -> int:
        """The fewest other sites with which it enters a secure sum."""
        return self.policy.min_peers if self.policy else 1

    def budget(self, settings: Settings) -> Budget:
        """For all its runs together: its policy's, or else that of this run."""
        source = (
            self.policy if self.policy and self.policy.epsilon else settings.privacy
        )
        if source.epsilon is None:
            raise SiteError(Problem.POLICY_NOISE)
        return Budget(source.epsilon, source.delta)

    def open_state(self, request: TrainRequest) -> SiteState:
        """The stored state, if it is the one that the server expects."""
        state = SiteState.new(self.name, request.run, request.settings.data.size)
        if (self.folders.run / STATE).exists():
            with failing_as(Problem.STATE_DAMAGED):
                state = SiteState.load(self.folders.run)
        header = state.header
        ours = header.site == self.name and header.run == request.run
        position = header.fit_number, header.step
        if not ours or (
            request.last_step and position < (request.fit_number, request.last_step)
        ):
            raise SiteError(Problem.STATE_LOST)
        if position > (request.fit_number, request.step):
            raise SiteError(Problem.STATE_AHEAD)
        if request.architecture.tuned:
            with failing_as(Problem.MODEL):
                return _renamed(state, request, backbones.weight_names.in_memory)
        return state

    def save_state(self, state: SiteState, request: TrainRequest) -> None:
        """Store the state, under names that outlast an upgrade of transformers."""
        if request.architecture.tuned:
            state = _renamed(state, request, backbones.weight_names.on_disk)
        state.save(self.folders.run)

    def open_data(self, state: SiteState, method: str) -> SiteData:
        """The site's benchmark shard, or else its own folder."""
        if (self.data / MANIFEST).exists():
            return Shard(self.data, true_labels=sees_the_truth(method))
        return OwnData(self.folders, state, Plan.load(self.folders.run))

    def introduce(self, greeting: JoinRequest) -> JoinReply:
        """Look at the site's data as it is now, and describe it and the machine."""
        hardware = self._hardware(greeting.settings, greeting.architecture)
        return self._describe(greeting).model_copy(update={"hardware": hardware})

    def _hardware(
        self, settings: Settings, architecture: Architecture
    ) -> Hardware | None:
        """None if the site cannot work as it is asked to, which its first step says."""
        try:
            device = learning.devices.choose_device(self.device or settings.device)
            if not architecture.frozen:
                return Hardware(device=device)
            precision = backbones.feature_pass.precision_on(architecture, device)
            return Hardware(device=device, precision=precision)
        except UserError:
            return None

    def _describe(self, greeting: JoinRequest) -> JoinReply:
        settings = greeting.settings
        try:
            if self.name in settings.federation.forgotten:
                return JoinReply(name=self.name, tasks=[])
            if (self.data / MANIFEST).exists():
                shard = Shard(self.data, true_labels=sees_the_truth(settings.method))
                tasks, recipe = shard.describe()
                return JoinReply(name=self.name, tasks=tasks, recipe=recipe)
            outline = self.scan(settings, greeting.architecture)
            return JoinReply(
                name=self.name, tasks=outline.tasks, revision=outline.revision
            )
        except (UserError, OSError, SiteError) as error:
            log.error("FedRNC cannot use the site's data: %s", error.__cause__ or error)
            return JoinReply(
                name=self.name, tasks=[], problem=problem_of(error, Problem.DATA)
            )

    def scan(
        self,
        settings: Settings,
        architecture: Architecture | None,
        most_warnings: int | None = None,
    ) -> PlanOutline:
        """Bring the plan up to date with the site's folder, and log its problems.

        With a `architecture`, it starts on the new images' frozen features meanwhile.
        """
        one_task = any(spec.one_task for spec in specs_of(settings.method))
        wanted = PlanOutline(
            root=self.data,
            settings=settings,
            refits=refits(settings.method),
            most_tasks=1 if one_task else settings.tasks,
        )
        ahead: AbstractContextManager[Offer | None] = nullcontext()
        if architecture and architecture.frozen:
            device = self.device or settings.device
            ahead = backbones.prefetch.prefetching(architecture, device)
        with self.folders.locked(), ahead as offer:
            outline, findings = rescan(self.folders, wanted, offer)
        report(findings, self.name, most_warnings)
        return outline


def _renamed(
    state: SiteState,
    request: TrainRequest,
    rename: Callable[[Architecture, Records], Records],
) -> SiteState:
    architecture = request.architecture
    return replace(
        state,
        sent=rename(architecture, state.sent),
        stored=rename(architecture, state.stored),
    )
