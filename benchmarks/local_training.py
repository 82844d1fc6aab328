"""One site's training of a ResNet-18, beside a loop like that of Flower's quickstart.

    python benchmarks/local_training.py

It takes a GPU if there is one, and needs neither Flower nor data. As in a round, both
loops find the weights and images in the host's memory, and leave the weights there.
"""

import argparse
import time
from statistics import median

import numpy as np
import torch
from race import stock_loop

from fedrnc.learning import models, training
from fedrnc.learning.devices import choose_device
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.checks import build_settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--images", type=int, default=10_240)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--float32", action="store_true", help="as the other loop is")
    args = parser.parse_args()
    values = {"train.batch-size": args.batch_size, "train.flip": True}
    values["train.mixed-precision"] = not args.float32
    settings = build_settings({"model.name": "resnet18"} | values)
    architecture, device = Architecture.of(settings), choose_device(args.device)
    torch.set_num_threads(settings.threads)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (args.images, 32, 32, 3), np.uint8)
    labels = rng.integers(100, size=args.images)
    weights = models.grow_head(models.initial_weights(architecture, 0), 100)

    def ours() -> None:
        model = models.load_model(architecture, weights, device)
        training.fit(model, images, labels, settings.train, rng)
        models.weights_of(model)

    def quickstart() -> None:
        model = stock_loop.plain(models.load_model(architecture, weights, "cpu"))
        stock_loop.fit(model, images, labels, settings.train, device)
        models.weights_of(model)

    seconds: dict = {ours: [], quickstart: []}
    for _ in range(6):
        for loop, taken in seconds.items():
            started = time.perf_counter()
            loop()
            taken.append(time.perf_counter() - started)
    fast, slow = (median(taken[1:]) for taken in seconds.values())  # 0 warms up
    print(f"On {device}, an epoch takes {fast:.2f} s, and {slow:.2f} s in the ", end="")
    print(f"quickstart's loop: {slow / fast:.2f} times as long.")


if __name__ == "__main__":
    main()
