"""How long a deployed run stands still after one of its processes is killed.

    python benchmarks/recovery.py [VICTIM...]

A server and two sites run on loopback, with TLS and secure sums. Whatever ends is
started again after two seconds, as by a service manager. Times run from the kill
until a site is let back in, and until two more rounds have ended.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from fedrnc.base.polling import poll
from fedrnc.base.processes import Child, free_port, kill_tree, running
from fedrnc.cli.confirm import class_names
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.deploy.provision import provision
from fedrnc.site.control import classes
from fedrnc.strategies.checks import build_settings

SITES = ["site-1", "site-2"]
VALUES = {
    "clients": 2,
    "tasks": 1,
    "device": "cpu",
    "method": "fedavg",
    "split.samples": 20,
    "train.rounds": 1000,
    "federation.quorum": 1,
}
RESTART_SECONDS, MOST_SECONDS = 2, 240
# The service, and the end of its descendant's command. "" is the service's own process.
VICTIMS = {
    "site": ("site-1", None),  # with all its processes
    "fedrnc-site": ("site-1", ""),
    "supernode": ("site-1", "flower.supernode"),
    "worker": ("site-1", "flower.worker"),
    "serverapp": ("server", "flwr-serverapp"),
    "superlink": ("server", "guarded_link"),
    "fedrnc-server": ("server", ""),
    "fedrnc-run": ("run", ""),
}
# In a service's log, once it is back. A run goes on without `fedrnc run` until then.
SIGNS = dict.fromkeys(["site", "fedrnc-site", "supernode"], "SuperNode ID")
SIGNS["fedrnc-run"] = "Protection:"


class Services(ExitStack):
    """A federation and a run in a folder, each of whose programs is kept running."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, keys = folder, folder / "keys"
        write_shards(build_settings(VALUES), folder / "data")
        provision(keys, SITES, [])
        address = f"127.0.0.1:{free_port()}"
        self.commands = {
            "server": ["server", keys / "server", f"--address={address}"],
            "run": ["run", "--superlink=federation", f"--out={folder / 'run'}"],
        }
        self.commands["server"] += [f"--control-port={free_port()}"]
        self.commands["run"] += [f"--set={k}={v}" for k, v in VALUES.items()]
        for site in SITES:
            data = folder / "data" / site
            classes.confirm(folder / site, class_names(data, {}))
            options = [f"--server={address}", f"--data={data}", f"--port={free_port()}"]
            self.commands[site] = ["site", keys / "sites" / site, *options]
        self.processes: dict[str, Child] = {}
        self._ended: dict[str, float] = {}

    def start(self, name: str) -> None:
        command = [sys.executable, "-m", "fedrnc", *self.commands[name]]
        if name != "run":
            command += [f"--state={self.folder / name}"]
        elif self.rounds():
            command += ["--resume"]
        log = self.enter_context((self.folder / f"{name}.log").open("a"))
        environment = os.environ | {"FLWR_HOME": str(self.folder / "server")}
        self.processes[name] = self.enter_context(running(command, environment, log))

    def rounds(self) -> int:
        log = self.folder / "run" / "rounds.jsonl"
        return len(log.read_bytes().splitlines()) if log.exists() else 0

    def wait_for(self, condition: Callable[[], bool]) -> None:
        """Restart whatever ends, until the condition holds."""
        for _ in poll(MOST_SECONDS, latest=0.1):
            if condition():
                return
            for name, process in [*self.processes.items()]:
                if process.poll() is not None:
                    now = time.monotonic()
                    if now - self._ended.setdefault(name, now) >= RESTART_SECONDS:
                        del self._ended[name]
                        self.start(name)
        logs = (
            f"{f.name}:\n{f.read_text()[-3000:]}" for f in self.folder.glob("*.log")
        )
        sys.exit("\n".join([f"No round ended within {MOST_SECONDS} s.", *logs]))

    def kill(self, service: str, program: str | None) -> None:
        process = psutil.Process(self.processes[service].pid)
        if program is None:
            kill_tree(process.pid)
            return
        if program:
            [process] = [
                one
                for one in process.children(recursive=True)
                if any(word.endswith(program) for word in one.cmdline()[:4])
            ]
        process.kill()


def measure(services: Services, victim: str) -> tuple[float | None, float]:
    """Return the seconds until a site is let back in, if one is killed, and in all."""
    service, program = VICTIMS[victim]
    log, words = services.folder / f"{service}.log", SIGNS.get(victim, "")
    before, killed = log.read_text().count(words), time.monotonic()
    services.kill(service, program)
    if words:
        services.wait_for(lambda: log.read_text().count(words) > before)
    back = time.monotonic() - killed if words and service in SITES else None
    done = services.rounds()
    services.wait_for(lambda: services.rounds() >= done + 2)
    return back, time.monotonic() - killed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("victims", nargs="*", help=", ".join(VICTIMS))
    victims = parser.parse_args().victims or [*VICTIMS]
    with TemporaryDirectory() as scratch, Services(Path(scratch)) as services:
        services.start("server")
        services.wait_for(Path(scratch, "server", "ready").exists)
        for name in [*SITES, "run"]:
            services.start(name)
        services.wait_for(lambda: services.rounds() >= 1)
        print("| Killed | Let back in, s | Two rounds later, s |\n|---|---:|---:|")
        for victim in victims:
            back, whole = measure(services, victim)
            print(
                f"| {victim} | {round(back) if back else ''} | {whole:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
