"""Labelled images in memory, which is what every data source turns into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose, natural
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.maths import Array
from fedrnc.protocol.progress import counted
from fedrnc.settings.sections import Frame

MAX_BYTES = 8 * 2**30


@dataclass(frozen=True)
class LabelledImages:
    """uint8 RGB images, (samples, size, size, 3), and their indices into `classes`."""

    images: Array
    labels: Array
    classes: list[str]

    @classmethod
    def named(cls, images: Array, names: Sequence[str]) -> Self:
        """Label images by a class name for each. The classes come in natural order."""
        classes = sorted(set(names), key=natural)
        return cls(images, indices(names, classes), classes)

    def names(self) -> list[str]:
        """The class name of each image."""
        return [self.classes[label] for label in self.labels]

    def select(self, rows: Array) -> "LabelledImages":
        """Take some of the images, and keep the whole table of classes."""
        return LabelledImages(self.images[rows], self.labels[rows], self.classes)

    def labels_in(self, table: Sequence[str], *, loosely: bool = False) -> Array:
        """The labels as indices into another table of classes; -1 where it has none."""
        labels: Array = indices(self.classes, table, loosely=loosely)[self.labels]
        return labels


@dataclass(frozen=True)
class Dataset:
    """A benchmark's two parts, and in words where the test images come from."""

    train: LabelledImages
    test: LabelledImages
    test_split: str


def indices(
    names: Iterable[str], table: Sequence[str], *, loosely: bool = False
) -> Array:
    """Where each name stands in the table, `loosely` in any letter case; else -1."""
    index = {name: i for i, name in enumerate(table)}
    alike = {loose(name): i for i, name in enumerate(table)} if loosely else {}
    names = list(names)
    found = {n: index[n] if n in index else alike.get(loose(n), -1) for n in {*names}}
    return np.array([found[name] for name in names], dtype=np.int64)


def empty_images(count: int, size: int) -> Array:
    """Room for `count` images, unless that is more than a process should hold."""
    if count * size * size * 3 > MAX_BYTES:
        raise UserError(
            f"data.size: {count:,} images of {size} x {size} pixels exceed the limit "
            f"of {MAX_BYTES >> 30} GB in memory; lower data.size or use fewer images"
        )
    return np.empty((count, size, size, 3), dtype=np.uint8)


def decode(
    files: Iterable[tuple[object, Path | BytesIO, str]], count: int, frame: Frame
) -> LabelledImages:
    """Decode up to `count` (where, file, class) entries. Name and skip bad ones."""
    images = empty_images(count, frame.size)
    names: list[str] = []
    findings, notes = Findings(), dict[str, list[str]]()
    for where, file, name in counted(files, count, "reading images"):
        try:
            images[len(names)] = read_image(
                file, frame, notes.setdefault(str(where), [])
            )
            names.append(name)
        except UnreadableImageError as error:
            findings.skip(str(where), str(error))
    findings.remark_on(notes)
    findings.log()
    if findings.errors:
        raise UserError(findings.errors[0])
    return LabelledImages.named(images[: len(names)], names)
