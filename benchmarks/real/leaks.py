"""What blur hides and what it costs, on public image sets at several sizes.

    PYTHONPATH=benchmarks python -m real.leaks DATA --out runs/real

Each run draws its training images, and up to 1,500 others, from the whole set. The
attacks are those of attacks.py, on the first seed's clean run.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from fedrnc.settings.values import read_values
from real import attacks
from real.conditions import SITES, Case, Images
from real.features import images_of
from real.federation import federate
from real.sets import SETS

CASES = ["steel:300", "solar:300", "steel:1000", "solar:1000", "cifar:3000"]
ADDED = 2  # images, of which every second gets a wrong label


def drawn(images: Images, size: int, wrong: float, seed: int) -> Case:
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(images.truth))
    train, test = rows[:size], rows[size : size + 1500]
    truth = images.truth[train]
    other = (truth + rng.integers(1, images.classes, size)) % images.classes
    given = np.where(rng.random(size) < wrong, other, truth)
    site, inputs = np.arange(size) % SITES, images.inputs
    return Case(inputs[train], truth, given, site, inputs[test], images.truth[test])


def figures(images: Images, size: int, blur: bool, seeds: int) -> dict[str, str]:
    values, found = read_values("photos") | {"privacy.blur": blur}, {}
    for name, wrong in ("Clean", 0), ("20% wrong", 0.2):
        runs = (
            federate(drawn(images, size, wrong, seed), values | {"seed": seed})
            for seed in range(seeds)
        )
        found[name] = f"{np.mean([run.accuracy for run in runs]):.1f}"
    case = drawn(images, size, 0, 0)
    heard, outcome = attacks.Transcript.of(case, values)
    for who, auc in attacks.membership(case, heard, outcome).items():
        found[f"AUC, {who}"] = f"{auc:.2f}"
    labels = (case.test_truth[:ADDED] + np.arange(ADDED) % 2) % images.classes
    tries = [attacks.cosines(case, heard, values, *one) for one in enumerate(labels)]
    for who in tries[0]:
        found[f"Cosine, {who}"] = f"{max(one[who] for one in tries):.2f}"
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", default=CASES, help=f"of {[*SETS]}")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for number, (one, blur) in enumerate(product(args.cases, (False, True))):
        name, size = one.split(":")
        images = images_of(name, "photos", args.data, args.out)
        row = {"Set": name, "Images": size, "Blur": "on" if blur else "off"}
        row |= figures(images, int(size), blur, args.seeds)
        if not number:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)
