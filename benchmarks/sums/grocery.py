"""Three sites of phone photographs, from Klasson et al.'s Grocery Store data."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np

from fedrnc.data_prep.readers.images import read_image
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.learning.backbones.pretrained import describe_backbone
from fedrnc.learning.devices import choose_device
from fedrnc.maths.exemplars import normalize
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings

LEAST, MOST, ERRORS = 30, 50, 0.06
Files = dict[str, list[Path]]  # by class


def by_class(dataset: Path, part: str, kinds: str = "*") -> Files:
    files = defaultdict(list)
    for file in sorted((dataset / part).glob(f"{kinds}/**/*.jpg")):
        files[file.parent.name].append(file)
    return files


def common(train: Files) -> Files:
    return {name: one[:MOST] for name, one in train.items() if len(one) >= LEAST}


def true_class(file: str) -> str:
    return Path(file).name.rpartition("_")[0]


def lookalikes(train: Files) -> dict[str, str]:
    """For each class, the other one whose mean feature is the nearest in direction."""
    settings = build_settings(read_values("photos"))
    architecture, frame = (
        Architecture.of(settings, describe_backbone(settings)),
        settings.data.frame,
    )
    images = ([read_image(file, frame) for file in one] for one in train.values())
    device = choose_device(settings.device)
    means = np.stack(
        [inputs_for(architecture, np.stack(i), device).mean(0) for i in images]
    )
    unit = normalize(means - means.mean(axis=0))
    nearest = (unit @ unit.T - 2 * np.eye(len(unit))).argmax(axis=1)
    return {name: [*train][other] for name, other in zip(train, nearest, strict=True)}


def write_sites(train: Files, out: Path, seed: int) -> None:
    """Write `sites/`. A file's name starts with its true class."""
    twins, rng = lookalikes(train), np.random.default_rng(seed)
    copies = {}
    for name, files in train.items():
        for turn, index in enumerate(rng.permutation(len(files))):
            label = twins[name] if rng.random() < ERRORS else name
            folder = out / f"sites/shop-{turn % 3 + 1}/1/{label}"
            copies[folder / f"{name}_{index}.jpg"] = files[index]
    for target, source in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
