"""What each exchange of `fedrnc-sums` costs a large site, beside its matrix products.

    python benchmarks/large_fit.py 5000 50000
    python benchmarks/large_fit.py 1000000 --rounds 1 --cpu

The features are made up, and take the backbone's place. All else is what a site does
with a message: it opens its state, takes the step, and saves. It needs Linux.
"""

import argparse
import hashlib
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil

from fedrnc.maths import Array, Records
from fedrnc.protocol.messages import Reply, TaskInfo, TrainRequest
from fedrnc.settings.architecture import FEATURE_LENGTH, Pretrained
from fedrnc.site.client.lifecycle import Refit
from fedrnc.site.client.node import Node
from fedrnc.site.client.step import take_step
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline
from fedrnc.site.store.samples import Sample
from fedrnc.strategies.catalogue import build_method
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.fedrnc.sums.folds import BLOCK
from fedrnc.strategies.fedrnc.sums.options import SumsOptions
from fedrnc.strategies.interface.phase import CLOSING, Phase
from fedrnc.strategies.interface.sums import add_up

WIDTH, CLASSES = 1152, 100
NAMES = [f"class-{number}" for number in range(CLASSES)]
SETTINGS = {"method": "fedrnc-sums", "model.name": "a/b", "device": "cpu", "threads": 1}
# How often an exchange multiplies all features by a head, or by all soft labels.
HEADS = {"seeds": 2, "screening": 3, "fold-targets": 9, "folds": 9}
HEADS |= {"clusters": 1, "candidates": 1, "moments": 1, "targets": 1, "final": 2}


def made_up(count: int) -> list[Sample]:
    """A fifth of the labels are random, and a fifth of the images are in pairs.

    One in 101 is of a class that nobody has named, and has no label.
    """
    rng, samples = np.random.default_rng(0), []
    wrong, others = rng.random(count + 1) < 0.2, np.arange(count) * 7919 // 13 % CLASSES
    for row in range(count):
        truth, digest = row % 101, hashlib.sha256(b"%d" % row).hexdigest()
        given = NAMES[others[row] if wrong[row] else truth] if truth < CLASSES else ""
        group = row - 101 if row // 101 % 10 == 1 else row
        file = f"1/{given or 'unlabelled'}/IMG_{row:08}.jpg"
        samples.append(Sample(file, "1", given, digest, digest[::-1], group=group))
    return samples


def features_of(_: Refit, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Stand in for the backbone, with clouds that overlap."""
    rng = np.random.default_rng(1)
    centres = 0.14 * rng.standard_normal((101, WIDTH), "f4") + 0.5
    for places in np.array_split(np.arange(len(rows)), len(rows) // 512 + 1):
        noise = rng.standard_normal((len(places), WIDTH), "f4")
        points = centres[rows[places] % 101] + noise
        yield places, points * FEATURE_LENGTH / np.linalg.norm(points, axis=1)[:, None]


class LargeSite:
    """A site that notes the costs of its exchanges, by their kind."""

    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self.node = Node("large", folder, StateFolders(folder, folder))
        self.clock, self.costs = clock, defaultdict(list)
        self.order = TrainRequest(
            settings=build_settings(SETTINGS),
            pretrained=Pretrained(
                config="", size=16, mean=(), std=(), pooled=True, width=WIDTH, digest=""
            ),
            classes=NAMES,
            **dict.fromkeys(["step", "last_step", "task", "round"], 0),
            due=1,
            folder=folder,
            run="run",
            phase="",
        )

    def plan(self, count: int) -> None:
        """Stand in for a look at the folder, after which a new fit begins."""
        self.count, order, folder = count, self.order, self.node.data
        outline = PlanOutline(root=folder, settings=order.settings, refits=True)
        outline.tasks = [TaskInfo(classes=NAMES, samples=count)]
        Plan.of(outline, {0: made_up(count)}, []).save(folder)
        self.order = order.model_copy(update={"fit_number": order.fit_number + 1})

    def exchange(self, phase: Phase, records: Records, title: str = "") -> Reply:
        place = {"phase": phase.name, "step": self.order.step + 1}
        self.order = order = self.order.model_copy(update=place)
        received = {name: records[name] for name in ("weights", *phase.receives)}
        kind = re.sub(r"-\d", "", phase.name)
        Path("/proc/self/clear_refs").write_text("5")  # forget the last peak
        written, started = psutil.Process().io_counters().write_chars, self.clock()
        state = take_step(self.node.open_state(order), self.node, order, received)
        self.node.save_state(state, order)
        seconds, status = self.clock() - started, Path("/proc/self/status").read_text()
        written = psutil.Process().io_counters().write_chars - written
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024
        clusters = len(received.get("centres", {}).get("sizes", ()))
        products = self.products(kind, clusters)
        self.costs[title or kind].append([seconds, products, written / 1e6, peak / 1e6])
        print(title or kind, f"{seconds:.1f} s, {peak / 1e6:.0f} MB", file=sys.stderr)
        return state.reply

    def products(self, kind: str, clusters: int) -> float:
        """Time an exchange's products alone, on some features that are in memory."""
        some = np.full((min(self.count, 8192), WIDTH), 0.1, "f4")
        heads = np.full((HEADS.get(kind, 0) * CLASSES + clusters, WIDTH), 0.1, "f4")
        seconds = self.timed(some, heads.T) / len(some) if len(heads) else 0
        if kind in ("moments", "reweighing"):
            seconds += self.timed(some.T, some) / len(some)
        if kind == "moments":  # the search for near-copies, which halves the samples
            cuts = max(np.ceil(np.log2(self.count / BLOCK)), 0)
            block = some[: int(self.count / 2**cuts)]
            seconds += self.timed(block, block.T) / len(block)
        return self.count * seconds

    def timed(self, left: Array, right: Array) -> float:
        out, started = np.ones((len(left), right.shape[1]), "f4"), self.clock()
        for _ in range(3):
            np.matmul(left, right, out=out)
        return (self.clock() - started) / 3


def run(site: LargeSite, count: int, every_kind: bool) -> None:
    head = {"head.weight": np.zeros((CLASSES, WIDTH), "f4")}
    records = {"weights": head | {"head.bias": np.zeros(CLASSES, "f4")}}
    phases = build_method(site.order.settings, site.order.architecture).phases()
    site.plan(count)
    site.exchange(phases[0], records, "The first, which stores all features")
    for phase in phases:
        # A site that is alone is never reweighed.
        forced = every_kind and phase.name.endswith("-1")
        for _ in range(phase.rounds):
            if phase.until(records) and not forced:
                break
            totals = add_up(phase.sends, records, [site.exchange(phase, records)])
            records |= phase.update(records, totals)
    fit = np.concatenate([*site.costs.values()][1:])
    site.exchange(CLOSING, records, "closing, with a fit alone")
    site.plan(count + 1)
    site.exchange(phases[0], records, "The first, after one new file")

    report(count, {**site.costs, "The mean of the fit": [*fit]})


def report(count: int, costs: dict[str, list]) -> None:
    print(f"\n| {count:,} images | Rounds | Seconds | Products | Ratio |", end="")
    print(" Written, MB | Peak, MB |\n|---" + "|---:" * 6 + "|")
    for title, rounds in costs.items():
        seconds, products, written, _ = np.mean(rounds, axis=0)
        ratio = f"{products:.2f} | {seconds / products:.2f}" if products else " | "
        sizes = f"{written:,.0f} | {np.max(rounds, axis=0)[-1]:,.0f}"
        print(f"| {title} | {len(rounds)} | {seconds:.2f} | {ratio} | {sizes} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="+")
    parser.add_argument("--rounds", type=int, help="the most of each kind")
    parser.add_argument("--cpu", action="store_true", help="count CPU time")
    arguments = parser.parse_args()
    rounds = SumsOptions().rounds
    if arguments.rounds:
        rounds &= Counter(dict.fromkeys(rounds, arguments.rounds), reweighing=2)
    clock = time.process_time if arguments.cpu else time.perf_counter
    for count in arguments.images:
        with (
            TemporaryDirectory() as folder,
            patch.object(Refit, "_computed", features_of),
            patch.object(SumsOptions, "rounds", rounds),
        ):
            run(LargeSite(Path(folder), clock), count, bool(arguments.rounds))


if __name__ == "__main__":
    main()
