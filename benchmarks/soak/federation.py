"""A server, its sites and a watcher, each under a supervisor, in one folder."""

import json
import os
import random
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from fedrnc.deploy.presence import Presence
from fedrnc.deploy.provision import provision
from fedrnc.model_store.store import ModelStore
from fedrnc.site.control import classes
from fedrnc.site.folder.stamps import last_read, site_stamp
from fedrnc.watch.record import Record, is_watched
from soak.images import COLOURS, SIZE, Folder, save_backbone
from soak.network import SERVER, Network
from soak.supervisor import Service

FEDRNC = [sys.executable, "-m", "fedrnc"]


class Federation(ExitStack):
    """`folder` gets keys/, images/, states/, caches/, logs/, tmp/ and run/."""

    def __init__(
        self, folder: Path, network: Network, rng: random.Random, exchanges: int
    ) -> None:
        super().__init__()
        self.folder, self.network, self.rng = folder, network, rng
        self.run, self.states = folder / "run", folder / "states"
        self.services, self.sites = dict[str, Service](), dict[str, Folder]()
        self.removed: list[Service] = []
        self.backbone = folder / "backbone"
        values = {
            "model.name": self.backbone,
            "model.precision": "float32",
            "data.size": SIZE,
            "device": "cpu",
            "fedrnc-sums.exchanges": exchanges,
        }
        self._fit = [*FEDRNC, "run", "photos", "--superlink=federation"]
        self._fit += [f"--set={key}={value}" for key, value in values.items()]
        self._operator = {"FLWR_HOME": str(self.states / "server")}
        (folder / "logs").mkdir(parents=True)

    def start(self, sites: list[str]) -> None:
        """Start everything at once, as a machine does that boots."""
        for name in sites:
            self.add(name)
        keys, state = self.folder / "keys/server", f"--state={self.states / 'server'}"
        self._serve("server", [*FEDRNC, "server", str(keys), state])
        save_backbone(self.backbone)
        watch = [*self._fit, "--watch", "--every=2", f"--out={self.run}"]
        self._serve("watcher", watch, self._operator)

    def add(self, name: str) -> None:
        """Provision a site, confirm its classes, and start it behind a bad link."""
        self.sites[name] = Folder(self.folder / "images" / name, self.rng)
        provision(self.folder / "keys", [name], [SERVER])
        keys = self.folder / "keys/sites" / name
        (keys / "policy.toml").write_text(f"backbones = ['{self.backbone}']")
        classes.confirm(self.states / name, COLOURS)
        command = [*self.network.add(), *FEDRNC, "site", str(keys), "--server", SERVER]
        command += [f"--data={self.sites[name].root}", f"--state={self.states / name}"]
        self._serve(name, command)

    def remove(self, name: str) -> None:
        """Revoke a site's key. It has to notice that by itself."""
        provision(self.folder / "keys", [], [], removed=[name])
        del self.sites[name]
        self.removed.append(self.services.pop(name))

    def unsettled(self) -> str:
        """Say what keeps the federation from being up to date, if anything does."""
        record, presence = Record.load(self.run), Presence.load(self.states / "server")
        if not (record and is_watched(self.run) and presence.up):
            return "the watcher or the server is down"
        if record.due or not record.told or {*record.marks} != {*self.sites}:
            return f"the watcher is {record.doing}"
        if not all(service.has_ended for service in self.removed):
            return "a removed site goes on"
        for name, folder in self.sites.items():
            seen, state = presence.sites[name], self.states / name
            if not (seen.connected and seen.report):
                return f"{name} is away"
            changes = seen.report.changes
            if (changes.state, changes.mark) != ("none", record.marks[name]):
                return f"{name} has changes that are {changes.state}"
            if last_read(state) != site_stamp(folder.root, state):
                return f"{name} has changes that it has not noticed"
        behind = ModelStore(self.run).catalogue().behind()
        return f"{behind[0]} lacks a model" if behind else ""

    def events(self) -> list[dict]:
        """Return all that the watcher has printed."""
        lines = (self.folder / "logs/watcher.out").read_text().splitlines()
        return [*map(json.loads, lines)]

    def fresh_run(self) -> dict:
        """Fit a new run on the same sites, and return its result."""
        out, environment = self.folder / "fresh", os.environ | self._operator
        with (self.folder / "logs/fresh.log").open("w") as log:
            streams = {"stdout": log, "stderr": log}
            command = [*self._fit, f"--out={out}"]
            subprocess.run(command, env=environment, check=True, **streams)
        return json.loads((out / "result.json").read_text())

    def _serve(self, name: str, command: list[str], more: dict | None = None) -> None:
        (temporary := self.folder / "tmp" / name).mkdir(parents=True)
        variables = {
            "XDG_CACHE_HOME": str(self.folder / "caches" / name),
            "XDG_DATA_HOME": str(self.folder / "caches" / name),
            "TMPDIR": str(temporary),
            **(more or {}),
        }
        log = self.folder / "logs" / f"{name}.log"
        self.services[name] = service = Service(name, command, variables, log)
        self.callback(service.stop)
