"""Who a node is, and where its files are."""

import logging
import secrets
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from fedrnc import learning, storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import composed, flaw_in_site_name, listed
from fedrnc.data_prep.benchmark.shards import site_name
from fedrnc.data_prep.readers.folders import site_folder
from fedrnc.learning import backbones
from fedrnc.maths import Records
from fedrnc.protocol.messages import (
    Hardware,
    JoinReply,
    JoinRequest,
    Problem,
    Request,
    SiteError,
    TrainRequest,
    failing_as,
    problem_of,
)
from fedrnc.secure_sum.site import Participant
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.site.client.sources import Source, source_at
from fedrnc.site.control.budget import Budget, Release, charge
from fedrnc.site.control.policy import Policy
from fedrnc.site.folder import stamps
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.site.store.trials import TRIALS

log = logging.getLogger(__name__)

NodeConfig = Mapping[str, bool | int | float | str]
SECRET = "secret.key"  # in the state folder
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
    keys: Path | None = None  # its key folder from `fedrnc provision`
    policy: Policy | None = None  # a simulated site has none
    plugins: set[str] = field(default_factory=set)  # the modules that it has approved
    comparison: Path | None = None  # in a trial, the folder of all candidates' answers
    scanned: bool = False  # whether a launcher has just looked at its folder

    @classmethod
    def from_config(cls, config: NodeConfig, request: Request) -> Self:
        """Find a simulated site by its partition, or a deployed one by its config."""
        trial = request.settings.trial.of
        if simulated_nodes(config):
            partition, sites = int(config["partition-id"]), request.settings.data.sites
            name = request.own_sites[partition] if sites else site_name(partition)
            state = request.folder / "sites" / name
            return cls(
                name,
                site_folder(sites or request.folder / "data", name),
                StateFolders(state, state),
                comparison=request.folder.parent / TRIALS / name if trial else None,
            )
        name = composed(str(config.get("site", "")))
        if flaw_in_site_name(name) or not {"data", "state"} <= {*config}:
            raise SiteError(Problem.CONFIG)
        data, state = (Path(str(config[key])).expanduser() for key in ("data", "state"))
        device = str(config.get("device", "")) or None
        keys, file = (Path(str(config[k])) if k in config else None for k in OPTIONAL)
        with failing_as(Problem.POLICY_FILE):
            policy = Policy.load(file) if file else Policy()
        plugins = {*listed(str(config.get("plugins", "")))}
        apart = state / TRIALS / trial if trial else None
        folders = StateFolders(state, (apart or state) / request.run)
        return cls(name, data, folders, device, False, keys, policy, plugins, apart)

    @cached_property
    def source(self) -> Source:
        """The source of the site's samples."""
        return source_at(self.name, self.data, self.folders, self.device, self.scanned)

    @property
    def participant(self) -> Participant:
        """Its end of a secure sum."""
        peers = self.policy.min_peers if self.policy else None
        return Participant(
            self.name,
            self.folders.run,
            self.simulated,
            self.keys,
            peers,
            self.folders.shared,
        )

    def secret(self, settings: Settings) -> bytes:
        """Return the secret behind its blur. A simulated site's follows the seed."""
        if self.simulated:
            return f"{settings.seed} {self.name}".encode()
        with suppress(FileNotFoundError):
            return (self.folders.shared / SECRET).read_bytes()
        secret = secrets.token_bytes(32)
        storage.write_atomically(self.folders.shared / SECRET, secret, private=True)
        return secret

    def pay(self, settings: Settings, release: Release) -> None:
        """Charge a release to the site's account before it leaves, or refuse it."""
        charge(self.folders.shared, release, self.budget(settings))

    def budget(self, settings: Settings) -> Budget:
        """Return its policy's budget for all runs, or else this run's for itself."""
        if self.policy and self.policy.epsilon:
            return Budget(self.policy.epsilon, self.policy.delta)
        if settings.privacy.epsilon is None:
            raise SiteError(Problem.POLICY_NOISE)
        return Budget(settings.privacy.epsilon, settings.privacy.delta, per_run=True)

    def open_state(self, request: TrainRequest) -> SiteState:
        """Load the stored state, if it is the one that the server expects."""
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
        if position > request.place:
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

    def introduce(self, request: JoinRequest) -> JoinReply:
        """Look at the site's data as it is now, and describe it and the machine."""
        hardware = self._hardware(request.settings, request.architecture)
        return self._describe(request).model_copy(update={"hardware": hardware})

    def _hardware(
        self, settings: Settings, architecture: Architecture
    ) -> Hardware | None:
        """Find the site's device and precision.

        Returns None if the site cannot work as it is asked to, which its first step
        says.
        """
        try:
            device = learning.devices.choose_device(self.device or settings.device)
            if not architecture.frozen:
                return Hardware(device=device)
            precision = backbones.feature_pass.precision_on(architecture, device)
            return Hardware(device=device, precision=precision)
        except UserError:
            return None

    def _describe(self, request: JoinRequest) -> JoinReply:
        if self.name in request.settings.federation.forgotten:
            return JoinReply(name=self.name, tasks=[])
        noted = stamps.reading(self.data, self.folders.shared)
        try:
            with nullcontext() if self.simulated or self.comparison else noted:
                return self.source.describe(request)
        except (UserError, OSError, SiteError) as error:
            log.error("FedRNC cannot use the site's data: %s", error.__cause__ or error)
            return JoinReply(
                name=self.name, tasks=[], problem=problem_of(error, Problem.DATA)
            )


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
