"""Leave a deployed federation to itself, while files change and processes are killed.

    PYTHONPATH=benchmarks python -m soak --out runs/soak

It needs Linux, `ip`, and leave to make namespaces. It prints a line for each cycle,
writes soak.json, and exits with 1 if a check fails.
"""

import argparse
import json
import math
import os
import random
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from safetensors.numpy import load_file

from fedrnc.base.polling import poll
from fedrnc.maths.head import weights_sha256
from fedrnc.model_store.store import ModelStore
from fedrnc.site.control.audit import LOG
from soak.federation import Federation
from soak.network import Network, isolate
from soak.supervisor import role_of

LASTING = ["north", "south"]
GUESTS = {1: ("remove", "add"), 4: ("remove",), 7: ("add",)}  # in each nine cycles
PATIENCE = 900  # seconds for one cycle
FLAT = 0.1  # the most growth over the last third of the cycles


def settle(federation: Federation, seconds: float = math.inf) -> float:
    """Wait until all is up to date, or for these seconds, and return the time taken."""
    began = time.monotonic()
    for _ in poll(min(seconds, PATIENCE), soonest=0.5, latest=0.5):
        if not (why := federation.unsettled()):
            break
    if why and seconds > PATIENCE:
        sys.exit(f"Stuck, since {why}; see {federation.folder / 'logs'}")
    return time.monotonic() - began


def kill_any(federation: Federation, rng: random.Random) -> str:
    """Kill a random process of a random service, and name it."""
    for _ in poll():
        service = rng.choice([*federation.services.values()])
        with suppress(psutil.Error, IndexError):
            role = role_of(process := rng.choice(service.processes()))
            process.kill()
            break
    return f"{service.name}/{role}"


def cycle(federation: Federation, number: int, usual: float) -> dict:
    """Change something of every kind, kill a process, and wait for the new model."""
    rng, began = federation.rng, time.monotonic()
    name = rng.choice(LASTING)
    federation.sites[name].decide(federation.states / name)
    federation.sites[rng.choice(LASTING)].change()
    for step in (guests := GUESTS.get(number % 9, ())):
        if step == "add":
            federation.add(f"guest-{number}")
        else:
            federation.remove([*federation.sites][-1])
    at = settle(federation, rng.uniform(0, usual))
    doing, killed = federation.unsettled(), kill_any(federation, rng)
    if rng.random() < 0.2:  # most likely in the middle of a fit
        federation.sites[rng.choice(LASTING)].change()
    time.sleep(1)
    settle(federation)
    return {
        "cycle": number,
        "guests": guests,
        "killed": killed,
        "at": round(at),
        "while": doing or "all was up to date",
        "seconds": round(time.monotonic() - began),
        "memory": memory_of(federation),
        "disk": disk_of(federation),
    }


def memory_of(federation: Federation) -> dict[str, tuple[int, float]]:
    """Give each lasting process's id, and its private memory in MB."""
    found = {}
    for name in ("server", "watcher", *LASTING):
        for process in federation.services[name].processes():
            with suppress(psutil.Error):
                memory = process.memory_info()
                size = round((memory.rss - memory.shared) / 1e6, 1)
                found[f"{name}/{role_of(process)}"] = process.pid, size
    return found


def disk_of(federation: Federation) -> dict[str, int]:
    """Count kB for each lasting service. A site's log of messages is meant to grow."""
    sizes, folder = Counter[str](), federation.folder
    for name in ("server", "watcher", *LASTING):
        homes = [folder / kind / name for kind in ("states", "caches", "tmp")]
        for home in homes + [federation.run] * (name == "watcher"):
            for parent, _, files in os.walk(home):
                for file in files:
                    with suppress(OSError):
                        size = Path(parent, file).stat().st_size
                        sizes["audit" if file == LOG else name] += size
    return {name: size // 1000 for name, size in sizes.items()}


def growth(cycles: list[dict]) -> dict[str, float]:
    """Compare the last three cycles with the three that lie a third of all earlier.

    Each side takes its median disk, since a database's log comes and goes. A kill
    resets memory, so each process is compared with itself: the least of the later half
    of its life with that of the earlier, since the SuperLink's goes up and down too.
    """
    third = len(cycles) // 3
    windows, found = (cycles[-third - 3 : -third], cycles[-3:]), {}
    for name in cycles[-1]["disk"].keys() - {"audit"}:
        before, after = (median(c["disk"][name] for c in window) for window in windows)
        found[f"disk of {name}"] = after / before - 1
    lives: dict[tuple[str, int], list[float]] = {}
    for one in cycles:
        for role, (pid, size) in one["memory"].items():
            lives.setdefault((role, pid), []).append(size)
    for (role, _), sizes in lives.items():
        if len(sizes) >= 5:  # its first fit warms it up
            half, name = (len(sizes) + 1) // 2, f"memory of {role}"
            grown = min(sizes[half:]) / min(sizes[1:half]) - 1
            found[name] = max(grown, found.get(name, grown))
    return {name: round(found[name], 3) for name in sorted(found)}


def idle_cost(federation: Federation, seconds: float) -> dict:
    """Measure each lasting process's share of a core, and what is written."""

    def sample() -> tuple[dict[str, float], Counter[str]]:
        cpu = {
            role: sum(psutil.Process(pid).cpu_times()[:2])
            for role, (pid, _) in memory_of(federation).items()
        }
        logs = sum(log.stat().st_size for log in federation.folder.glob("logs/*"))
        return cpu, Counter(disk_of(federation) | {"logs": logs // 1000})

    time.sleep(10)  # for the server to erase the last fit's replies
    cpu_before, disk_before = sample()
    time.sleep(seconds)
    cpu, disk = sample()
    used = {role: (cpu[role] - cpu_before.get(role, 0)) / seconds for role in cpu}
    return {
        "percent of a core": {role: round(100 * one, 2) for role, one in used.items()},
        "kB more": {name: disk[name] - disk_before[name] for name in disk},
    }


def models_in(run: Path) -> tuple[int | None, int, str]:
    """Read the number of the model in use, and the last one's number and weights."""
    catalogue = (store := ModelStore(run)).catalogue()
    last = catalogue.models[-1].number
    return catalogue.current, last, weights_sha256(load_file(store.file(last)))


def check(federation: Federation) -> dict[str, bool]:
    """Hold the sites to the server, and the last fit to a new run's."""
    catalogue, sites = ModelStore(federation.run).catalogue(), federation.sites
    latest = catalogue.require(catalogue.latest)
    checks = {
        "every site has the last model, and uses the server's": all(
            models_in(federation.states / name / latest.run)
            == models_in(federation.run)
            for name in sites
        ),
        "the last model is of the present sites": {*latest.sites} == {*sites},
        "no decision is lost": all(
            folder.learned(federation.states / name) == folder.decided
            for name, folder in sites.items()
        ),
    }
    federation.services["watcher"].stop()
    shutil.rmtree(federation.folder / "caches", ignore_errors=True)
    fresh = federation.fresh_run()["weights_sha256"]
    return checks | {
        "the last model equals a new run's": fresh == latest.weights_sha256
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--cycles", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exchanges", type=int, default=4, help="of each fit")
    parser.add_argument("--delay", type=float, default=20, help="ms, each way")
    parser.add_argument("--loss", type=float, default=1, help="percent, each way")
    parser.add_argument("--idle", type=float, default=60, help="seconds to measure")
    options = parser.parse_args()
    if (out := options.out.resolve()).exists():
        parser.error(f"{out} exists; name a new folder")
    isolate()
    os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    rng, began, cycles = random.Random(options.seed), time.monotonic(), []
    with (
        Network(options.delay / 1000, options.loss / 100) as network,
        Federation(out, network, rng, options.exchanges) as federation,
    ):
        federation.start([*LASTING, "guest-0"])
        usual = settle(federation) / 2
        for number in range(1, options.cycles + 1):
            cycles.append(one := cycle(federation, number, usual))
            print(json.dumps(one), flush=True)
            usual = min(one["seconds"] for one in cycles[-5:])
        report = {
            "idle": options.idle and idle_cost(federation, options.idle),
            "growth": growth(cycles) if len(cycles) >= 30 else {},
            "events": Counter(event["kind"] for event in federation.events()),
            "decisions": sum(len(one.decided) for one in federation.sites.values()),
            "checks": (checks := check(federation)),
            "packets": network.packets,
            "minutes": round((time.monotonic() - began) / 60, 1),
        }
    if report["growth"]:
        checks["memory and disk are flat"] = max(report["growth"].values()) < FLAT
    (out / "soak.json").write_text(json.dumps(report | {"cycles": cycles}, indent=2))
    print(json.dumps(report, indent=2))
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
