"""What a cheaper precision of frozen features costs in accuracy, alone and mixed.

    python benchmarks/precision.py --data CIFAR100_FOLDER

It compares transformers' own float32 model with this machine's `model.precision=auto`.
The features come from the cache, and those that it lacks take half an hour on 2 cores.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.learning.backbones.feature_pass import precision_on
from fedrnc.learning.backbones.pretrained import describe_backbone
from fedrnc.learning.devices import choose_device
from fedrnc.settings.architecture import FEATURE_LENGTH, Architecture
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings

HEADS = {  # the second whitens, as `fedrnc-sums` does, which magnifies small errors
    "Logistic": lambda: LogisticRegression(C=0.05, max_iter=300),
    "Discriminant": lambda: LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    values = {"data.path": str(args.data), "model.precision": args.precision}
    settings = build_settings(read_values("cifar100-frozen") | values)
    torch.set_num_threads(1)
    data, device = load_dataset(settings.data), choose_device("auto")
    ours = Architecture.of(settings, spec := describe_backbone(settings))
    plain = spec.model_copy(update={"format_1": True})
    exact = ours.model_copy(update={"pretrained": plain, "precision": "float32"})
    (train, cheap_train), (test, cheap_test) = (
        [
            inputs_for(architecture, part.images, device)
            for architecture in (exact, ours)
        ]
        for part in (data.train, data.test)
    )
    name, labels = precision_on(ours, device), data.train.labels
    cosines = (train * cheap_train).sum(1) / FEATURE_LENGTH**2
    print(f"Cosine to float32: mean {cosines.mean():.4f}, least {cosines.min():.4f}\n")

    cheap_rows = {
        "float32": np.zeros(len(labels), bool),
        name: np.ones(len(labels), bool),
        "Every other image in each": np.arange(len(labels)) % 2 == 0,
        "Every other class in each": labels % 2 == 0,
    }
    columns = [
        f"{head}, tested in {way}" for head in HEADS for way in ("float32", name)
    ]
    print("| Trained on |", " | ".join(columns), "|\n|---" + "|---:" * 4 + "|")
    for title, rows in cheap_rows.items():
        features = np.where(rows[:, None], cheap_train, train)
        heads = [make().fit(features, labels) for make in HEADS.values()]
        scores = (
            h.score(x, data.test.labels) for h in heads for x in (test, cheap_test)
        )
        print(f"| {title} |", *(f"{100 * score:.2f} |" for score in scores), flush=True)


if __name__ == "__main__":
    main()
