"""Run each preset with published settings for a few rounds, and cost its full length.

python benchmarks/published.py CIFAR100_FOLDER --out runs/published

Cost does not depend on what images show, so a few of CIFAR-100's stand in for all sets.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.learning import models, seeding, training
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Data, Settings
from fedrnc.settings.values import PRESETS, read_values
from fedrnc.strategies.catalogue import build_method
from fedrnc.strategies.checks import build_settings

SETS = {"mnist": (60_000, 10), "cifar10": (50_000, 10), "cifar100": (50_000, 100)}
SHORT = {
    "clients": 2,
    "federation.per-round": 2,
    "train.rounds": 3,
    "train.epochs": 1,
    "fedclean.epochs": 1,
    "fedcorr.iterations": 1,
    "fedfixer.warm-up": 1,
}


def write_stand_in(cifar: Path, folder: Path) -> None:
    """Four images of each of ten classes to train on, and one to test on."""
    data = load_dataset(Data(path=cifar))
    for name, part, each in (("train", data.train, 4), ("test", data.test, 1)):
        for label, title in enumerate(part.classes[:10]):
            (folder / name / title).mkdir(parents=True)
            for i, image in enumerate(part.images[part.labels == label][:each]):
                Image.fromarray(image).save(folder / name / title / f"{i}.png")


def short_run(preset: str, data: Path, out: Path) -> int:
    """Returns the number of its rounds."""
    if not (out / "result.json").exists():
        sets = [f"--set={k}={v}" for k, v in (SHORT | {"data.path": data}).items()]
        command = [sys.executable, "-m", "fedrnc", "run", preset, *sets, "--out", out]
        subprocess.run(command, check=True, stdout=sys.stderr)
    rounds = map(json.loads, (out / "rounds.jsonl").read_text().splitlines())
    return sum(bool(one["work"]) for one in rounds)


def full_length(settings: Settings) -> tuple[int, float]:
    """The models that sites train, and the work if no sample is ever set aside."""
    samples, _ = SETS[settings.data.name]
    turns = settings.train.rounds * settings.federation.per_round
    ours, passes, private = (
        build_method(settings, Architecture.of(settings)).options,
        1,
        0,
    )
    if settings.method == "fedcorr":
        turns += ours.iterations * settings.clients
    elif settings.method == "fedfixer":
        passes += ours.steps
    elif settings.method == "fedclean":
        private = 1.6 * ours.epochs * samples
    each = samples / settings.clients * settings.train.epochs * passes
    return turns, turns * each + private


def measured(settings: Settings) -> tuple[float, int]:
    """Seconds for one sample's training on one core, and the model's bytes."""
    rng, size = np.random.default_rng(0), settings.data.size
    classes = SETS[settings.data.name][1]
    model = models.fresh_model(Architecture.of(settings), classes, rng, "cpu")
    train = settings.train.model_copy(update={"epochs": 1})
    images = rng.integers(256, size=(train.batch_size, size, size, 3), dtype=np.uint8)
    times = []
    for _ in range(3):
        began = time.process_time()
        training.fit(model, images, rng.integers(10, size=len(images)), train, rng)
        times.append((time.process_time() - began) / len(images))
    return min(times), sum(a.nbytes for a in models.weights_of(model).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    if not (data := args.out / "data").exists():
        write_stand_in(args.cifar, data)
    seeding.use_threads(1)
    print(
        "| Preset | Rounds run | Work, millions | ms per sample | Core-days | GB sent |"
    )
    print("|---" + "|---:" * 5 + "|")
    for preset in (name for name in PRESETS if name.startswith("fed")):
        rounds = short_run(preset, data, args.out / preset)
        settings = build_settings(read_values(preset))
        (turns, work), (seconds, size) = full_length(settings), measured(settings)
        print(
            f"| `{preset}` | {rounds} | {work / 1e6:.0f} | {1000 * seconds:.3g} "
            f"| {work * seconds / 86400:.3g} | {2 * turns * size / 1e9:,.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
