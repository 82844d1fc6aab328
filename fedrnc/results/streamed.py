"""The server's test folder for a frozen backbone, of which no pixels need be kept."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from fedrnc.data_prep.own.server_folders import no_samples
from fedrnc.data_prep.readers.dataset import LabelledImages, decoded
from fedrnc.data_prep.readers.folders import class_files
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.maths import Array, likeness
from fedrnc.protocol.progress import muted
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Frame

CHUNK = 512  # images in memory at once


class StreamedFolder:
    """Class folders, whose images are decoded anew each time that they are iterated."""

    def __init__(self, root: Path, frame: Frame) -> None:
        self._files, self._frame = class_files(root, no_samples(root)), frame

    def __iter__(self) -> Iterator[Array]:
        return (pixels for pixels, _ in self._decoded())

    def encoded(
        self, architecture: Architecture, device: str
    ) -> tuple[LabelledImages, Array]:
        """The labelled features, in the images' place, and the images' sketches."""
        each, names = self._decoded(), list[str]()
        features, sketches = [], [np.zeros((0, likeness.SKETCH), np.uint8)]
        while chunk := [*islice(each, CHUNK)]:
            images = np.stack([pixels for pixels, _ in chunk])
            with muted():
                features.append(inputs_for(architecture, images, device))
            sketches.append(likeness.sketch_all(images))
            names += [name for _, name in chunk]
        joined = np.concatenate(features or [np.zeros(0)])
        return LabelledImages.named(joined, names), np.concatenate(sketches)

    def _decoded(self) -> Iterator[tuple[Array, str]]:
        return decoded(self._files, len(self._files), self._frame)
