"""Find out what `data.name` or `data.path` holds, and load it."""

import logging
import re
from pathlib import Path

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.base.seeding import generator
from fedrnc.data_prep.readers import folders, named
from fedrnc.data_prep.readers.dataset import Dataset, LabelledImages
from fedrnc.settings.sections import Data, Frame

log = logging.getLogger(__name__)

TRAIN = ("train", "training")
TEST = ("test", "testing", "val", "valid", "validation")


def load_dataset(data: Data) -> Dataset:
    """Load the training and test images at `data.size`."""
    if data.path is not None:
        dataset = _read_path(data.path, data.frame)
    elif data.name == "tiny-imagenet":
        raise UserError(
            "data.path: Tiny-ImageNet is not downloaded for you; unpack "
            "tiny-imagenet-200.zip and add --set data.path=FOLDER"
        )
    elif data.name is None or data.name == "digits":
        dataset = _hold_out(named.read_digits(data.frame))
    else:
        dataset = named.read_torchvision(data.name, data)

    if len(dataset.train.classes) < 2:
        raise UserError(
            f"data.path: {data.path} holds images of {len(dataset.train.classes)} "
            "class(es); give Parquet files, or train/ and test/ with a folder per class"
        )
    test = _spelled_as(dataset.test, dataset.train.classes)
    if not set(test.classes) & set(dataset.train.classes):
        raise UserError(
            f"data.path: {data.path} has no test image of any training class; name "
            "the classes alike in both parts, or leave the test part out"
        )
    return Dataset(dataset.train, test, dataset.test_split)


def _read_path(path: Path, frame: Frame) -> Dataset:
    if not path.exists():
        raise UserError(f"data.path: {path} does not exist; give the data's folder")
    if path.is_file():
        return _read_parquet([path], path.parent, frame)
    for root in (path, path / "tiny-imagenet-200"):
        if (root / "wnids.txt").is_file():
            return folders.read_tiny_imagenet(root, frame)
    tables = [f for f in folders.files_below(path) if f.suffix.lower() == ".parquet"]
    if tables:
        return _read_parquet(tables, path, frame)

    train, test = folders.subfolder(path, *TRAIN), folders.subfolder(path, *TEST)
    images = folders.read_class_folders(train or path, frame)
    if train is None or test is None:
        return _hold_out(images)
    return Dataset(images, folders.read_class_folders(test, frame), f"{test.name}/")


def _read_parquet(files: list[Path], root: Path, frame: Frame) -> Dataset:
    from fedrnc.data_prep.readers.parquet import read_parquet

    parts: dict[str, list[Path]] = {}
    for file in files:
        words = re.findall("[a-z]+", str(file.relative_to(root)).lower())
        part = next((word for word in words if word in TRAIN + TEST), "")
        parts.setdefault("train" if part in TRAIN else part, []).append(file)
    if "" in parts and len(parts) > 1:
        raise UserError(
            f"data.path: it is unclear which split {parts[''][0]} belongs to; put "
            "'train' or 'test' in its name, or move it away"
        )
    if "train" not in parts:
        return _hold_out(read_parquet(files, frame))

    train = read_parquet(parts["train"], frame)
    for name in TEST:
        if name in parts and (test := read_parquet(parts[name], frame)).classes:
            return Dataset(train, test, f"the {name} files")
    return _hold_out(train)


def _hold_out(data: LabelledImages) -> Dataset:
    """Split 8:2 within each class, the same way for every seed."""
    shuffled = generator(0, "hold-out").permutation(len(data.labels))
    held = np.zeros(len(shuffled), dtype=bool)
    held[shuffled[np.argsort(data.labels[shuffled], kind="stable")][4::5]] = True
    return Dataset(data.select(~held), data.select(held), "a fifth of the images")


def _spelled_as(test: LabelledImages, classes: list[str]) -> LabelledImages:
    """Give the test classes the training classes' letter case."""
    spelling = {}
    for name in test.classes:
        alike = [known for known in classes if loose(known) == loose(name)]
        spelling[name] = alike[0] if len(alike) == 1 else name
        if spelling[name] not in classes:
            log.warning("The test class %r matches no training class", name)
    return LabelledImages.named(test.images, [spelling[name] for name in test.names()])
