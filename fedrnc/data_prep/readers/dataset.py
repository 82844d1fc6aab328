"""Labelled images in memory, which is what every data source turns into."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder
from fedrnc.base.names import loose, natural
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.maths import Array
from fedrnc.protocol.progress import counted
from fedrnc.settings.sections import Frame

MAX_BYTES = 8 * 2**30  # of images that must be in memory together
IN_MEMORY = 4 * 2**30  # of those that need not be
Entry = tuple[object, Path | BytesIO, str]  # where an image is, its file and its class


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
        rows = np.arange(len(self.labels))[rows]
        images = room_for(len(rows), self.images.shape[1])
        self.images.take(rows, axis=0, out=images, mode="clip")  # without a buffer
        return LabelledImages(images, self.labels[rows], self.classes)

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


def check_room(count: int, size: int) -> None:
    """Refuse `count` images at once, if that is more than a process should hold."""
    if count * size * size * 3 > MAX_BYTES:
        raise UserError(
            f"data.size: {count:,} images of {size} x {size} pixels exceed the limit "
            f"of {MAX_BYTES >> 30} GB in memory; lower data.size or use fewer images"
        )


def empty_images(count: int, size: int) -> Array:
    """Room in memory for `count` images."""
    check_room(count, size)
    return np.empty((count, size, size, 3), dtype=np.uint8)


def room_for(count: int, size: int) -> Array:
    """Room for any number of images. Many lie in a nameless file beside the caches."""
    if (needed := count * size * size * 3) <= IN_MEMORY:
        return empty_images(count, size)
    (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < needed:  # a map would die of a signal instead
        raise UserError(
            f"data.size: {count:,} images of {size} x {size} pixels need "
            f"{needed / 1e9:,.0f} GB at {folder}; free some space, or lower data.size"
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.uint8, "w+", shape=(count, size, size, 3))


def decoded(
    files: Iterable[Entry], count: int, frame: Frame
) -> Iterator[tuple[Array, str]]:
    """Yield the pixels and class of up to `count` entries. Name and skip bad ones."""
    findings, notes = Findings(), dict[str, list[str]]()
    for where, file, name in counted(files, count, "reading images"):
        try:
            yield read_image(file, frame, notes.setdefault(str(where), [])), name
        except UnreadableImageError as error:
            findings.skip(str(where), str(error))
    findings.remark_on(notes)
    findings.log()
    if findings.errors:
        raise UserError(findings.errors[0])


def decode(files: Iterable[Entry], count: int, frame: Frame) -> LabelledImages:
    """Gather what is `decoded`."""
    images, names = room_for(count, frame.size), []
    for row, (pixels, name) in enumerate(decoded(files, count, frame)):
        images[row] = pixels
        names.append(name)
    return LabelledImages.named(images[: len(names)], names)
