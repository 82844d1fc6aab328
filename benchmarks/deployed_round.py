"""What a deployed round costs beyond its training, beside an empty stock Flower app.

    python benchmarks/deployed_round.py

One server and one site run on loopback, with TLS and a node key. FedRNC's site has a
single batch of images. The empty app gets Flower's own SuperNode. Run it on an idle
Linux machine.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from race.turns import Timing, race

from fedrnc.base.processes import free_port, running
from fedrnc.cli.confirm import class_names
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.deploy.app_code import AppCode
from fedrnc.deploy.approvals import Approvals
from fedrnc.deploy.provision import provision
from fedrnc.flower.environment import quiet_environment
from fedrnc.site.control import classes
from fedrnc.strategies.checks import build_settings

ONE_BATCH = {
    "clients": 1,
    "tasks": 1,
    "device": "cpu",
    "split.visible": 2,
    "split.hidden": 1,
    "split.samples": 10,
}


@contextmanager
def federation(folder: Path, stock: bool) -> Iterator[dict[str, str]]:
    """Yields the environment of its operator."""
    write_shards(build_settings(ONE_BATCH), folder / "data")
    provision(folder / "keys", ["site-1"], [])
    (folder / "keys/sites/site-1/policy.toml").write_text("secure-sum = false")
    Approvals(folder / "site").add(AppCode.from_paths([Path(__file__).parent / "race"]))
    classes.confirm(folder / "site", class_names(folder / "data/site-1", {}))
    address = f"127.0.0.1:{free_port()}"
    with ExitStack() as stack:

        def start(role: str, keys: str, *options: str) -> None:
            command = [sys.executable, "-m", "fedrnc", role, folder / "keys" / keys]
            log = stack.enter_context((folder / f"{role}.log").open("w"))
            state = f"--state={folder / role}"
            stack.enter_context(running([*command, state, *options], os.environ, log))

        start(
            "server", "server", f"--address={address}", f"--control-port={free_port()}"
        )
        deadline = time.monotonic() + 120
        while not (folder / "server" / "ready").exists():
            if time.monotonic() > deadline:
                sys.exit((folder / "server.log").read_text())
            time.sleep(0.1)
        keys, port = folder / "keys/sites/site-1", f"--port={free_port()}"
        if stock:
            command = ["flower-supernode", f"--superlink={address}", port]
            command += [f"--root-certificates={keys / 'ca.crt'}", "--host=127.0.0.1"]
            command += [f"--auth-supernode-private-key={keys / 'node.key'}"]
            environment = quiet_environment() | {"FLWR_HOME": str(folder / "site")}
            stack.enter_context(running(command, environment, subprocess.DEVNULL))
        else:
            data = f"--data={folder / 'data' / 'site-1'}"
            start("site", "sites/site-1", f"--server={address}", data, port)
        yield os.environ | {"FLWR_HOME": str(folder / "server"), "TMPDIR": str(folder)}


def fedrnc_run(folder: Path, gate: int, rounds: int) -> list[str]:
    values = ONE_BATCH | {
        "method": "race.gated:GatedReplay+fedrnc",
        "plugin.gate": gate,
        "train.rounds": 2 * (rounds + 1),  # it stays within the warm-up
    }
    options = [f"--set={key}={value}" for key, value in values.items()]
    return ["fedrnc", "run", "--superlink=federation", f"--out={folder}", *options]


def measure(name: str, rounds: int) -> dict[str, Timing]:
    with TemporaryDirectory() as scratch:

        def command(gate: int) -> list[str]:
            if name == "fedrnc":
                return fedrnc_run(Path(scratch, "run"), gate, rounds)
            return ["race.apps", "race.empty", scratch, str(gate)]

        with federation(Path(scratch), stock=name == "empty") as environment:
            return race({name: command}, rounds, environment, Path(scratch), pause=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    # One after the other: turns would hide a part of a site's wait between polls.
    timings = measure("fedrnc", rounds) | measure("empty", rounds)
    print("| | Median round, s | Mean | Range |\n|---|---:|---:|---:|")
    for name, timing in timings.items():
        print(
            f"| {name} | {timing.seconds:.2f} | {fmean(timing.rounds):.2f} "
            f"| {min(timing.rounds):.1f}-{max(timing.rounds):.1f} |"
        )
    ours, empty = timings.values()
    means = fmean(ours.rounds) / fmean(empty.rounds)
    print(f"| Ratio | {ours.seconds / empty.seconds:.2f} | {means:.2f} | |")


if __name__ == "__main__":
    main()
