"""What FedRNC's own steps cost in a run, and how that grows.

    python benchmarks/own_steps.py share cifar100 --set data.path=FOLDER
    python benchmarks/own_steps.py growth

Run it on an idle machine. The arguments of `share` go to `fedrnc run`.
"""

import argparse
import csv
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
import torch
from race.workload import first_model
from threadpoolctl import threadpool_limits

from fedrnc.learning import training
from fedrnc.maths import prototypes
from fedrnc.maths.mixture import looks_clean
from fedrnc.strategies.checks import build_settings

OWN = ("loss pass", "mixture", "prototypes", "relabelling")
SIZES = (5000, 50), (50_000, 50), (5000, 500)  # samples and classes


def share(arguments: list[str]) -> None:
    """Of the time that sites compute: messages and start-up would flatter it."""
    seconds: dict[str, float] = defaultdict(float)
    with TemporaryDirectory() as scratch:
        clock = Path(scratch, "clock.csv")
        ours = "--set=method=clocked:Clocked", f"--out={Path(scratch, 'run')}"
        subprocess.run(
            [sys.executable, "-m", "fedrnc", "run", *arguments, *ours],
            env=os.environ | {"CLOCK": str(clock), "PYTHONPATH": sys.path[0]},
            stdout=sys.stderr,
            check=True,
        )
        for name, value in csv.reader(clock.read_text().splitlines()):
            seconds[name] += float(value)
    rows = {name: seconds[name] for name in OWN}
    rows["all four"] = sum(rows.values())
    rows["importing scikit-learn"] = seconds["importing scikit-learn"]
    rows["Stage 1's training"] = seconds["stage 1"] - seconds["loss pass"]
    rows["all that sites compute"] = seconds["all"]
    print("| Step | Seconds | Share, % |\n|---|---:|---:|")
    for name, value in rows.items():
        print(f"| {name} | {value:.2f} | {100 * value / seconds['all']:.1f} |")


def steps_at(samples: int, classes: int) -> tuple[Callable, ...]:
    """One task with four fifths of the classes, and the rest hidden under them.

    Prototypes and relabelling start from features: the pass that makes those costs
    what the loss pass does, and would hide any faster growth.
    """
    rng, visible = np.random.default_rng(0), np.arange(classes * 4 // 5)
    given = rng.choice(visible, samples)
    wrong = rng.random(samples) < 0.4
    true = np.where(wrong, rng.integers(len(visible), classes, samples), given)
    model = first_model(build_settings({}), classes)
    images = rng.integers(0, 256, (samples, 32, 32, 3), np.uint8)
    centres = rng.normal(size=(classes, model.head.in_features))
    features = rng.normal(centres[true]).astype(np.float32)
    losses = rng.normal(1 + 2 * wrong, 0.5)

    def make_prototypes() -> tuple:
        means, present = prototypes.local_prototypes(features, true, classes)
        return prototypes.global_prototypes(5 * means, 5 * present)

    shared = make_prototypes()
    return (
        lambda: training.losses(model, images, given),
        lambda: looks_clean(losses),
        make_prototypes,
        lambda: prototypes.relabel(
            prototypes.distances(features, *shared), given, visible
        ),
    )


def growth() -> None:
    """On one core. The sizes take turns, and each counts with its median of nine."""
    torch.set_num_threads(1)
    sizes = [steps_at(*size) for size in SIZES]
    print(f"| Step | ms at {SIZES[0]} | 10 x samples | 10 x classes |")
    print("|---|---:|---:|---:|")
    for name, *steps in zip(OWN, *sizes, strict=True):
        steps[0]()  # it may load a library, which can only then be limited
        with threadpool_limits(1):
            turns = [[timeit(step, number=1) for step in steps] for _ in range(9)]
        base, *larger = np.median(turns, axis=0)
        ratios = " | ".join(f"{seconds / base:.1f}" for seconds in larger)
        print(f"| {name} | {1000 * base:.0f} | {ratios} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["share", "growth"])
    args, rest = parser.parse_known_args()
    share(rest) if args.what == "share" else growth()
