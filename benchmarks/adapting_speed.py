"""One site's adaptation of DINOv2-small, beside a loop like Flower's quickstart's.

    python benchmarks/adapting_speed.py --device cuda --images 512

That loop tunes the same last blocks of transformers' model, in batches of the same
size, from decoded images. Our time includes the one frozen pass that all epochs share.
The images are noise, so this says nothing of accuracy.
"""

import argparse
import math
from functools import partial
from statistics import median

import numpy as np
from feature_pass import described
from race import stock_loop
from torch import nn
from turns import Contender, Pass, apart, take_turns, use_one_thread

from fedrnc.learning.adapting import BATCH, Tuner
from fedrnc.learning.backbones.adapter import unchanged
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.learning.backbones.pretrained import checked_backbone
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Array
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Train
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.fedrnc.adapted.options import AdaptedOptions

CLASSES, OPTIONS = 10, AdaptedOptions()
EPOCHS = round(OPTIONS.epochs)


def ours(architecture: Architecture, device: str) -> Pass:
    way = FeaturePass.of(architecture, choose_device(device))
    rng, zeros = np.random.default_rng(0), np.zeros(CLASSES)
    start = unchanged(architecture, OPTIONS.rank, rng)
    head = rng.normal(0, 0.01, (CLASSES, way.spec.token))
    start |= {"head.weight": head, "head.bias": zeros}

    def compute(images: Array) -> Array:
        tuner = Tuner.of(architecture, start, way(images).__getitem__, device)
        soft = np.eye(CLASSES)[np.arange(len(images)) % CLASSES]
        steps = math.ceil(len(images) / BATCH)
        epochs = (rng.permutation(len(images)) for _ in range(EPOCHS))
        batches = ((r, soft[r]) for one in epochs for r in np.array_split(one, steps))
        return np.array(tuner.train(start, batches, zeros, OPTIONS.lr, rng)[1])

    return compute


def quickstart(architecture: Architecture, device: str) -> Pass:
    backbone = checked_backbone(architecture).requires_grad_(False)
    blocks = backbone.network.encoder.layer
    blocks[architecture.pretrained.trunk :].requires_grad_()
    model = nn.Sequential(backbone, nn.Linear(backbone.spec.width, CLASSES))
    train = Train.model_validate({"batch-size": BATCH, "epochs": 1, "lr": 1e-4})

    def compute(images: Array) -> Array:
        labels = np.arange(len(images)) % CLASSES
        return np.array(stock_loop.fit(model, images, labels, train, device))

    return compute


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--images", type=int, default=8, help="then ten times as many")
    args = parser.parse_args()
    settings = build_settings(read_values("photos-adapted"))
    architecture, device, precision = apart(described, settings, args.device)
    use_one_thread(device)
    few, many, size = args.images, 10 * args.images, settings.data.size
    shape = many, size, size, 3
    Contender.images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    loops = {"A quickstart's loop": (quickstart, 1), "FedRNC": (ours, EPOCHS)}
    makers = {k: partial(make, architecture, device) for k, (make, _) in loops.items()}
    field, base = take_turns(makers, few), {}
    print(f"On {device}, where our frozen pass is in {precision}:\n")
    columns = (
        f"Images/s, {n} | Over the quickstart's | Host's MB, {n} |" for n in (few, many)
    )
    print("| |", *columns, "\n|---" + "|---:" * 6 + "|")
    for name, (_, epochs) in loops.items():
        one, cells = field[name], []
        assert np.isfinite(one.features), f"{name} has no finite loss"
        for count in (few, many):
            speed = epochs * median(one.speeds[count])
            ratio = speed / base.setdefault(count, speed)
            cells.append(f"{speed:.1f} | {ratio:.2f} | {one.megabytes[count]:.0f} |")
        print(f"| {name} |", *cells)


if __name__ == "__main__":
    main()
