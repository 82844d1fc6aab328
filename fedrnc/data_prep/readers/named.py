"""Data sets by name: scikit-learn's digits, and torchvision's downloads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder
from fedrnc.data_prep.readers.dataset import Dataset, LabelledImages, room_for
from fedrnc.data_prep.readers.images import to_pixels
from fedrnc.maths import Array
from fedrnc.settings.sections import Data, Frame


def read_digits(frame: Frame) -> LabelledImages:
    """The 1,797 handwritten digits that come with scikit-learn."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * 255 / 16).astype(np.uint8)
    return _convert(pixels, digits.target, [str(d) for d in range(10)], frame)


def read_torchvision(name: str, data: Data) -> Dataset:
    """Read a data set's official splits, downloading them on first use."""
    root = data.downloads or cache_folder()
    try:
        train, test = (_split(name, root, part, data.frame) for part in (True, False))
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"data.name: {name} could not be downloaded to {root}; check the "
            "connection, or set data.path to a copy that you have"
        ) from error
    return Dataset(train, test, "the official test split")


def _split(name: str, root: Path, train: bool, frame: Frame) -> LabelledImages:
    from torchvision import datasets

    if name.startswith("emnist"):
        split = name.partition("-")[2] or "balanced"
        source = datasets.EMNIST(root, split, train=train, download=True)
        pixels = source.data.numpy().transpose(0, 2, 1)  # stored column by column
    else:
        source = getattr(datasets, name.upper())(root, train=train, download=True)
        pixels = source.data.numpy() if name == "mnist" else source.data
    classes = [str(d) for d in range(10)] if name == "mnist" else source.classes
    return _convert(pixels, source.targets, classes, frame)


def _convert(
    pixels: Array, labels: Sequence[int], classes: list[str], frame: Frame
) -> LabelledImages:
    images = room_for(len(pixels), frame.size)
    for row, picture in enumerate(pixels):
        images[row] = to_pixels(Image.fromarray(picture), frame)
    return LabelledImages.named(images, [classes[label] for label in labels])
