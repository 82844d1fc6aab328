"""Who a node is, and where its files are."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.names import SITE_NAME
from fedrnc.data_prep.benchmark.shards import MANIFEST, Shard, site_name
from fedrnc.maths import Records
from fedrnc.protocol.messages import (
    Greeting,
    Hello,
    Order,
    Problem,
    SiteError,
    failing_as,
    problem_of,
)
from fedrnc.settings.design import Design
from fedrnc.sites.data import SiteData
from fedrnc.sites.own_data import OwnData, report
from fedrnc.sites.state import STATE, SiteState

log = logging.getLogger(__name__)

NodeConfig = Mapping[str, bool | int | float | str]


def simulated_nodes(config: NodeConfig) -> int:
    """How many nodes Flower simulates; 0 if this one is deployed."""
    return 0 if "site" in config else int(config.get("num-partitions", 0))


@dataclass(frozen=True)
class Node:
    """One site: its name, and its folders."""

    name: str
    data: Path
    home: Path  # what the site's runs share
    state: Path  # this run's
    device: str | None = None  # overrides the run's setting

    @classmethod
    def from_config(cls, config: NodeConfig, greeting: Greeting) -> Self:
        """A simulated site by its partition, or a deployed one by its node config."""
        if simulated_nodes(config):
            partition, sites = int(config["partition-id"]), greeting.settings.data.sites
            name = greeting.own_sites[partition] if sites else site_name(partition)
            state = greeting.folder / "sites" / name
            return cls(name, (sites or greeting.folder / "data") / name, state, state)
        name = str(config.get("site", ""))
        if not re.fullmatch(SITE_NAME, name) or not {"data", "state"} <= {*config}:
            raise SiteError(Problem.CONFIG)
        data, home = (Path(str(config[key])).expanduser() for key in ("data", "state"))
        device = str(config.get("device", "")) or None
        return cls(name, data, home, home / greeting.run, device)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A late step may still be running when the next message comes."""
        self.state.mkdir(parents=True, exist_ok=True)
        with FileLock(self.state / "lock"):
            yield

    def open_state(self, order: Order) -> SiteState:
        """The stored state, if it is the one that the server expects."""
        state = SiteState.new(self.name, order.run, order.settings.data.size)
        if (self.state / STATE).exists():
            with failing_as(Problem.STATE_DAMAGED):
                state = SiteState.load(self.state)
        notes = state.notes
        ours = notes.site == self.name and notes.run == order.run
        if not ours or notes.step < order.last_step:
            raise SiteError(Problem.STATE_LOST)
        if notes.step > order.step:
            raise SiteError(Problem.STATE_AHEAD)
        if order.design.tuned:
            with failing_as(Problem.MODEL):
                return _renamed(state, order, learning.weight_names.in_memory)
        return state

    def save_state(self, state: SiteState, order: Order) -> None:
        """Store the state, under names that outlast an upgrade of transformers."""
        if order.design.tuned:
            state = _renamed(state, order, learning.weight_names.on_disk)
        state.save(self.state)

    def open_data(self, true_labels: bool) -> SiteData:
        """The site's benchmark shard, or else its own folder."""
        if (self.data / MANIFEST).exists():
            return Shard(self.data, true_labels=true_labels)
        return OwnData(self.home, self.state)

    def introduce(self, greeting: Greeting, true_labels: bool) -> Hello:
        """Look at the site's data as it is now, and describe it."""
        try:
            data = self.open_data(true_labels)
            if isinstance(data, OwnData):
                with self.locked():
                    report(data.rescan(self.data, greeting.settings.data), self.name)
            tasks, recipe = data.describe()
        except (UserError, OSError, SiteError) as error:
            log.error("FedRNC cannot use the site's data: %s", error.__cause__ or error)
            return Hello(
                name=self.name, tasks=[], problem=problem_of(error, Problem.DATA)
            )
        return Hello(name=self.name, tasks=tasks, recipe=recipe)


def _renamed(
    state: SiteState, order: Order, rename: Callable[[Design, Records], Records]
) -> SiteState:
    design = order.design
    return replace(
        state, sent=rename(design, state.sent), stored=rename(design, state.stored)
    )
