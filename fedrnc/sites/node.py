"""Who a node is, and where its files are."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedrnc.data_prep.shards import Shard, site_name
from fedrnc.names import SITE_NAME
from fedrnc.protocol import Problem, SiteError

NodeConfig = Mapping[str, bool | int | float | str]


def simulated_nodes(config: NodeConfig) -> int:
    """How many nodes Flower simulates; 0 if this one is deployed."""
    return 0 if "site" in config else int(config.get("num-partitions", 0))


@dataclass(frozen=True)
class Node:
    name: str
    data: Path
    state: Path
    simulated: bool
    device: str | None = None  # overrides the run's setting

    @classmethod
    def from_config(cls, config: NodeConfig, run_folder: Path) -> Self:
        if simulated_nodes(config):
            name = site_name(int(config["partition-id"]))
            return cls(
                name, run_folder / "data" / name, run_folder / "sites" / name, True
            )
        name = str(config.get("site", ""))
        if not re.fullmatch(SITE_NAME, name) or not {"data", "state"} <= {*config}:
            raise SiteError(Problem.CONFIG)
        data, state = (Path(str(config[key])).expanduser() for key in ("data", "state"))
        return cls(name, data, state, False, str(config.get("device", "")) or None)

    def open_data(self, true_labels: bool) -> Shard:
        return Shard(self.data, true_labels=true_labels)

    def state_of(self, run: str) -> Path:
        """A deployed site serves many runs, and gives each a folder."""
        return self.state if self.simulated else self.state / run
