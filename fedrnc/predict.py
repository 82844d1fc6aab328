"""Use a trained model. `Model` and `Prediction` are the package's public Python API."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.base.memory import keep_freed_memory
from fedrnc.base.names import did_you_mean, loose
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image, to_pixels
from fedrnc.learning.backbones.preprocessing import alike, shown
from fedrnc.learning.devices import choose_device
from fedrnc.learning.strangeness import UNKNOWN
from fedrnc.maths import Array
from fedrnc.maths.answers import answers
from fedrnc.maths.verdicts import NO_CLASS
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
        self._path, self._renamed = Path(path), header.renamed
        self._run = header.info.run if header.info else ""

    def predict(
        self,
        images: Iterable[Source],
        *,
        unknown: bool = False,
        thresholds: Mapping[str, float] | None = None,
    ) -> list[Prediction]:
        """The likeliest class of each image file or Pillow image, in order.

        With `unknown`, an image of no known class gets an empty label. A class in
        `thresholds` is the answer just where its probability reaches that value.
        """
        ranked = self._ranked(self._read(images), 1, unknown, self._limits(thresholds))
        return [best for [best] in ranked]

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

    def _limits(self, thresholds: Mapping[str, float] | None) -> Array:
        """Put the thresholds in the classes' order, with NaN for those without."""
        limits = np.full(len(self.classes), np.nan)
        places = {
            form(n): i for form in (loose, str) for i, n in enumerate(self.classes)
        }
        for name, value in (thresholds or {}).items():
            if (place := places.get(name, places.get(loose(name)))) is None:
                close = did_you_mean(name, self.classes)
                raise UserError(f"threshold: the model has no class {name!r}{close}")
            if not 0 <= value <= 1:
                raise UserError(f"threshold: {value} is no probability from 0 to 1")
            if not np.isnan(limits[place]):
                raise UserError(f"threshold: {name!r} is given twice; keep one")
            limits[place] = value
        return limits

    def _ranked(
        self, pixels: Iterator[Array], top: int, unknown: bool, limits: Array
    ) -> list[list[Prediction]]:
        """List each image's answer, and then the likeliest other classes."""
        rows, (probabilities, strangeness) = [], self._outputs(pixels)
        chosen = answers(probabilities, limits, (strangeness > UNKNOWN) & unknown)
        for shares, answer in zip(probabilities, chosen, strict=True):
            order = np.lexsort((-shares, np.arange(len(shares)) != answer))[:top]
            rows.append([Prediction(self.classes[c], float(shares[c])) for c in order])
            if answer == NO_CLASS:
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
