"""Use a trained model. `Model` and `Prediction` are the package's public Python API."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fedrnc.base.memory import keep_freed_memory
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image, to_pixels
from fedrnc.learning.backbones.preprocessing import alike, shown
from fedrnc.learning.devices import choose_device
from fedrnc.learning.strangeness import UNKNOWN
from fedrnc.maths import Array
from fedrnc.results.model_file import open_model

__all__ = ["Model", "Prediction"]

Source = str | PathLike[str] | Image.Image
BATCH = 32


@dataclass(frozen=True)
class Prediction:
    """A predicted class for one image."""

    label: str
    confidence: float
    """The label's probability, from 0 to 1."""


class Model:
    """A trained model, opened from a run's folder, a site's state or a model file."""

    def __init__(self, path: str | PathLike[str], *, device: str = "auto") -> None:
        self._device = choose_device(device)
        header, self._network = open_model(Path(path), self._device)
        self.classes: list[str] = header.classes
        self.size: int = header.size
        self.number: int | None = header.info.number if header.info else None
        self._frame, self._spec = header.frame, header.pretrained

    def predict(
        self, images: Iterable[Source], *, unknown: bool = False
    ) -> list[Prediction]:
        """The likeliest class of each image file or Pillow image, in order.

        With `unknown`, an image of no known class gets an empty label.
        """
        return [best for [best] in self._ranked(self._read(images), 1, unknown)]

    def probabilities(self, images: Iterable[Source]) -> Array:
        """Return each class's probability for each image, (images, classes).

        A file that cannot be read is a ValueError.
        """
        return self._outputs(self._read(images))[0]

    def strangeness(self, images: Iterable[Source]) -> Array:
        """Return how strange each image is, (images,).

        The value is over 2 for an image of no known class.
        """
        return self._outputs(self._read(images))[1]

    def _ranked(
        self, pixels: Iterator[Array], top: int, unknown: bool
    ) -> list[list[Prediction]]:
        rows = []
        for shares, strangeness in zip(*self._outputs(pixels), strict=True):
            order = np.argsort(-shares, kind="stable")[:top]
            rows.append([Prediction(self.classes[c], float(shares[c])) for c in order])
            if unknown and strangeness > UNKNOWN:
                rows[-1][0] = replace(rows[-1][0], label="")
        return rows

    @torch.no_grad()
    def _outputs(self, pixels: Iterator[Array]) -> tuple[Array, Array]:
        keep_freed_memory()
        parts = [(np.zeros((0, len(self.classes)), "f4"), np.zeros(0, "f4"))]
        places: list[int] = []
        while batch := list(islice(pixels, BATCH)):
            images, start = np.stack(batch), len(places)
            for rows in alike(images, self._spec):
                parts.append(self._batch(shown(images[rows], self._spec)))
                places += (start + rows).tolist()
        probabilities, strange = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(places)
        return probabilities[order], strange[order]

    def _batch(self, images: Array) -> tuple[Array, Array]:
        shares, *judged = self._network(torch.tensor(images).to(self._device))
        # A model that keeps no measure of its classes has only its confidence.
        strangeness = judged[0] if judged else 2 * UNKNOWN * (1 - shares.amax(1))
        return shares.cpu().numpy(), strangeness.cpu().numpy()

    def _read(self, images: Iterable[Source]) -> Iterator[Array]:
        if isinstance(images, str | PathLike | Image.Image):
            raise TypeError("give a list of images, even for one")
        return map(self._pixels, images)

    def _pixels(self, image: Source) -> Array:
        findings, notes = Findings(), list[str]()
        try:
            if isinstance(image, Image.Image):
                name, pixels = "an image", to_pixels(image, self._frame, notes)
            else:
                name, pixels = str(image), read_image(Path(image), self._frame, notes)
        except UnreadableImageError as error:
            raise ValueError(f"{image}: {error}") from error
        findings.remark_on({name: notes}, may_ask=False)
        findings.log()
        return pixels
