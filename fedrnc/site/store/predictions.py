"""What each model said of a site's images, out of sample.

A later model is compared with that, and the fold heads that said it are gone by
then. The file also tells whether an image behind a model has gone since.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.maths import Array, Arrays, Records
from fedrnc.site.store.samples import Sample

PREDICTIONS = "predictions.safetensors"


class Losses(BaseModel):
    """The models that were trained on images which are gone, by their weights' hash."""

    KIND: ClassVar[str] = "predictions"

    deleted: set[str] = set()
    erased: set[str] = set()  # by `fedrnc forget`
    unrecorded: bool = False  # whether so are all that the site has no record of
    awaited: set[str] = set()  # that the site lacks, though the server may have them


def keys_of(samples: Iterable[Sample]) -> Array:
    """Return a number for each sample's pixels, (samples,)."""
    return np.array([int(sample.key[:15] or "0", 16) for sample in samples], np.int64)


@dataclass
class Predictions:
    """For each model, by its weights' hash, four (images,) arrays.

    They are the images' sorted `keys`, their `labels` then, the `predicted` classes or
    -1, and whether it was `trained` on each.
    """

    losses: Losses = field(default_factory=Losses)
    models: Records = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not storage.exists(folder / PREDICTIONS, Losses):
            return cls()
        return cls(*storage.load_records(folder / PREDICTIONS, Losses))

    def save(self, folder: Path) -> None:
        storage.save_records(
            folder / PREDICTIONS, self.losses, self.models, private=True
        )

    def enter(self, model: str, columns: Arrays) -> None:
        """Note what a model says, once for each distinct image."""
        order = np.argsort(~columns["trained"], kind="stable")
        rows = order[np.unique(columns["keys"][order], return_index=True)[1]]
        self.keep({*self.models} - {model})
        self.models[model] = {name: column[rows] for name, column in columns.items()}
        self.losses.awaited.add(model)

    def keep(self, models: Collection[str]) -> None:
        """Drop all other models."""
        self.models = {name: one for name, one in self.models.items() if name in models}
        self.losses.deleted &= {*self.models}
        self.losses.erased &= {*self.models}

    def withdraw(self, present: Array) -> None:
        """Drop all images but these, and mark the models that they shaped."""
        for model, columns in self.models.items():
            if self._drop(model, ~np.isin(columns["keys"], present)):
                self.losses.deleted.add(model)

    def erase(self, keys: Array) -> None:
        """Drop these images, and mark the models that they shaped for removal."""
        self.losses.unrecorded |= bool(len(keys))
        for model, columns in self.models.items():
            if self._drop(model, np.isin(columns["keys"], keys)):
                self.losses.erased.add(model)

    def has_erased(self, shaped: set[str]) -> bool:
        """Whether one of the models that the site shaped must go.

        It has no record of one from an earlier release, or whose close it missed.
        """
        self.losses.unrecorded &= bool(shaped - self.models.keys())
        return bool(self.losses.erased) or self.losses.unrecorded

    def _drop(self, model: str, gone: Array) -> bool:
        columns = self.models[model]
        self.models[model] = {name: column[~gone] for name, column in columns.items()}
        return bool(columns["trained"][gone].any())
