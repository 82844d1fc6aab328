"""The figures of the preset `photos` on fruit and vegetables, with 6% wrong labels.

    PYTHONPATH=benchmarks python benchmarks/life_cycle.py GROCERY/dataset --out DIR

Each seed deals the photographs to three sites, and first sets a tenth aside as new
shots of the same collection. The data set's own test images are from other shops.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from sums import grocery
from sums.table import Figures, print_table

import fedrnc
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.predict import Model
from fedrnc.review.verdicts import Status, StoredSite
from fedrnc.runs.checkpoint import stored_state

PRODUCE = "[FV]*"
VARIANTS = {
    "`photos`": {},
    "98 pixels": {"data.size": 98, "data.crop": 0.875, "model.patch-means": False},
}


def train_on(
    train: grocery.Files, name: str, seed: int, **settings: object
) -> fedrnc.RunResult:
    out = args.out / f"{name}-{seed}"
    grocery.write_sites(train, out, seed)
    settings |= {"data.sites": out / "sites", "privacy.blur": False}
    resume = (out / "run/checkpoint.safetensors").exists()
    return fedrnc.run("photos", settings, out / "run", resume)


def opened(result: fedrnc.RunResult) -> Model:
    """The model, with the feature cache in place of its backbone, to save time."""
    model, architecture = result.model(), stored_state(result.folder).architecture
    model._network.requires_grad_(False).backbone = None  # the rest takes features
    model._outputs = lambda pixels: model._batch(
        inputs_for(architecture, np.stack([*pixels]), model._device)
    )
    return model


def flat(files: grocery.Files) -> list[Path]:
    return [file for one in files.values() for file in one]


def scored(model: Model, files: grocery.Files) -> tuple[float, float]:
    """Balanced accuracy, and the calibration error over 15 bins, in percent."""
    found, truth = (
        model.predict(flat(files)),
        np.array([name for name in files for _ in files[name]]),
    )
    right = np.array([one.label for one in found]) == truth
    confidence = np.array([one.confidence for one in found])
    gaps = np.bincount(np.minimum(15 * confidence, 14).astype(int), confidence - right)
    accuracy = np.mean([right[truth == name].mean() for name in files])
    return 100 * accuracy, 100 * np.abs(gaps).sum() / len(right)


def unknowns(model: Model, known: list[Path], others: list[Path]) -> dict[str, float]:
    is_other = np.arange(len(known) + len(others)) >= len(known)
    strangeness = model.strangeness(known + others)
    doubt = -model.probabilities(known + others).max(axis=1)
    return {
        "AUROC of strangeness": 100 * roc_auc_score(is_other, strangeness),
        "AUROC of confidence": 100 * roc_auc_score(is_other, doubt),
        "`--unknown` catches, of unknown": 100 * np.mean(strangeness[is_other] > 2),
        "`--unknown` rejects, of known": 100 * np.mean(strangeness[~is_other] > 2),
    }


def review(run: Path) -> Iterator[tuple[str, float]]:
    sites = [StoredSite(folder) for folder in sorted(run.glob("sites/*"))]
    verdicts = [verdict for site in sites for verdict in site.verdicts()]
    wrong = np.array([v.given != grocery.true_class(v.file) for v in verdicts])
    shown = np.array([v.doubted and v.status != Status.CHECK for v in verdicts])
    sure = shown & [v.status != Status.LOOK for v in verdicts]
    for name, flagged in (("Suspect", sure), ("With `worth a look`", shown)):
        yield f"{name}: errors found", 100 * flagged[wrong].mean()
        yield f"{name}: precision", 100 * wrong[flagged].mean()
    gains = [
        gain
        for site in sites
        if (gain := site.state.header.gain) and gain.gain is not None
    ]
    yield "A site's own images: federation", np.mean([g.federation for g in gains])
    yield "A site's own images: alone", np.mean([g.alone for g in gains])


def dealt(seed: int) -> tuple[grocery.Files, grocery.Files]:
    """The sites' photographs, and the new shots."""
    rng, train, new = np.random.default_rng([seed, 1]), {}, {}
    for name, files in grocery.common(
        grocery.by_class(args.data, "train", PRODUCE)
    ).items():
        files = [files[i] for i in rng.permutation(len(files))]
        new[name], train[name] = files[: len(files) // 10], files[len(files) // 10 :]
    return train, new


def training() -> Figures:
    test = grocery.by_class(args.data, "test", PRODUCE)
    for seed in args.seeds:
        train, new = dealt(seed)
        for number, (column, settings) in enumerate(VARIANTS.items()):
            result = train_on(train, f"variant-{number}", seed, **settings)
            model, (low, high) = opened(result), result.interval
            same, _ = scored(model, new)
            other, error = scored(model, {name: test[name] for name in train})
            figures = {
                "As reported": result.accuracy,
                "Its interval, from": low,
                "Its interval, to": high,
                "New shots of the same collection": same,
                "Seeds whose interval covers that": 100 * (low <= same <= high),
                "Other shops": other,
                "Calibration error there": error,
            }
            yield column, figures | dict(review(result.folder))


def unknown_classes() -> Figures:
    test = grocery.by_class(args.data, "test", PRODUCE)
    for seed in args.seeds:
        train, _ = dealt(seed)
        model = opened(train_on(train, "variant-0", seed))
        known = {name: test[name] for name in train}
        others = flat({name: one for name, one in test.items() if name not in train})
        yield "The rarer produce is unknown", unknowns(model, flat(known), others)

        out = np.random.default_rng([seed, 2]).choice([*train], 6, replace=False)
        rest = {name: files for name, files in train.items() if name not in out}
        model = opened(train_on(rest, "six-out", seed))
        sides = (flat({name: test[name] for name in names}) for names in (rest, out))
        yield "Six of the classes are left out", unknowns(model, *sides)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    torch.set_num_threads(1)  # as at the sites, whose features it shares
    for part in (training, unknown_classes):
        print_table(part())
        print()
