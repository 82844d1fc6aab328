"""Use a trained model. `Model` and `Prediction` are the package's public Python API."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax

from fedrnc.data_prep.readers.images import UnreadableImageError, read_image, to_pixels
from fedrnc.learning import training
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Array
from fedrnc.results.model_file import open_model

__all__ = ["Model", "Prediction"]

Source = str | PathLike[str] | Image.Image


@dataclass(frozen=True)
class Prediction:
    """Holds the likeliest class of one image."""

    label: str
    confidence: float
    """The label's softmax probability, from 0 to 1. It is not calibrated."""


class Model:
    """A run's `model.safetensors`, given as that file or as the run's folder."""

    def __init__(self, path: str | PathLike[str], *, device: str = "auto") -> None:
        card, self._network = open_model(Path(path), choose_device(device))
        self.classes: list[str] = card.classes
        self.size: int = card.size

    def predict(self, images: Iterable[Source]) -> list[Prediction]:
        """The likeliest class of each image file or Pillow image, in order."""
        return [
            Prediction(self.classes[row.argmax()], float(row.max()))
            for row in self.probabilities(images)
        ]

    def probabilities(self, images: Iterable[Source]) -> Array:
        """An (images, classes) array. A file that cannot be read is a ValueError."""
        if isinstance(images, str | PathLike | Image.Image):
            raise TypeError("give a list of images, even for one")
        pixels = map(self._pixels, images)
        parts = [np.zeros((0, len(self.classes)), "f4")]
        while batch := list(islice(pixels, training.INFERENCE_BATCH)):
            parts.append(
                softmax(training.logits(self._network, np.stack(batch)), axis=1)
            )
        return np.concatenate(parts)

    def _pixels(self, image: Source) -> Array:
        if isinstance(image, Image.Image):
            return to_pixels(image, self.size)
        try:
            return read_image(Path(image), self.size)
        except UnreadableImageError as error:
            raise ValueError(f"{image}: {error}") from error
