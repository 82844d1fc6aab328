"""The folder `models`: a file and a card for each model, and their catalogue.

A change counts once the catalogue is replaced. Files are written before that and
deleted after it, so a kill leaves at most some that the next change sweeps away.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from filelock import FileLock
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.model_store.card import CARD, write_card
from fedrnc.protocol.models import ANY_SITE, KEPT, Erased, ModelInfo, Offer

MODELS, CATALOGUE = "models", "catalogue.safetensors"
OURS = rf"(\d+)(\.safetensors|{re.escape(CARD)})({re.escape(storage.PARTIAL)})?"
Save = Callable[[Path], None]


class Catalogue(BaseModel):
    """A store's models, oldest first, and which of them is used."""

    KIND: ClassVar[str] = "models"

    models: list[ModelInfo] = []
    in_use: int | None = None  # as the server has it
    # At the server:
    latest: int = 0  # the last number given, which is never given again
    place: tuple[int, int] | None = (
        None  # the fit and the step that the run last ended at
    )
    reference: int | None = None  # what a new model is also held to; see results.gate
    erased: Erased = {}
    told: dict[str, Offer | None] = {}  # what each site was last seen to follow
    left_out: list[str] = []  # by federation.without
    # At a site:
    site: str | None = None
    run: str | None = None
    chosen: int | None = None  # by its operator, whatever the server uses
    held: bool = False  # by its operator, whatever other runs there are
    arrived: float = 0  # when a model last came, with one to use

    @property
    def current(self) -> int | None:
        """The number of the model that this machine predicts with."""
        return self.chosen or self.in_use

    def find(self, number: int | None) -> ModelInfo | None:
        return next((one for one in self.models if one.number == number), None)

    def require(self, number: int) -> ModelInfo:
        """Find the model that a user names."""
        if found := self.find(number):
            return found
        numbers = abridged((str(one.number) for one in self.models), KEPT + 2)
        raise UserError(f"there is no model {number}; those kept: {numbers or 'none'}")

    def offer(self, site: str) -> Offer:
        """Offer a site the model in use, and those that it has shaped.

        Two models from before its time would tell it what had changed at the others.
        So could one that an earlier release made, which has no `version`. A site that
        is left out of the run gets no further model, not even one that it has shaped.
        """
        due = [
            one
            for one in self.models
            if site in one.sites or (one.number == self.in_use and one.version)
        ]
        if site in self.left_out:
            had = told.digests if (told := self.told.get(site)) else {}
            due = [one for one in due if one.number in had and site in one.sites]
        digests = {model.number: model.digest() for model in due}
        return Offer(digests=digests, in_use=self.in_use, erased=self.erased)

    def behind(self) -> list[str]:
        """List the run's sites that have yet to follow the last change."""
        sites = (site for site in self.told if site not in self.left_out)
        return [site for site in sites if self.told[site] != self.offer(site)]

    def enter(self, info: ModelInfo) -> None:
        """Add a model, or replace the one of its number."""
        others = [one for one in self.models if one.number != info.number]
        self.models = sorted([*others, info], key=lambda one: one.number)

    def drop(self, unwanted: Callable[[ModelInfo], bool]) -> None:
        self.models = [one for one in self.models if not unwanted(one)]
        for role in ("in_use", "reference", "chosen"):
            if not self.find(getattr(self, role)):
                setattr(self, role, None)

    def erase(self, erased: Erased) -> None:
        """Drop the models that must go, even if they are in use."""
        self.drop(
            lambda one: any(
                one.number <= erased.get(site, 0) for site in [ANY_SITE, *one.sites]
            )
        )


@dataclass(frozen=True)
class ModelStore:
    """The models in a run's folder, at the server or at a site."""

    run: Path

    @property
    def folder(self) -> Path:
        return self.run / MODELS

    def exists(self) -> bool:
        return storage.exists(self.folder / CATALOGUE, Catalogue)

    def catalogue(self) -> Catalogue:
        """Read the catalogue, which is empty before the first model."""
        if not self.exists():
            return Catalogue()
        return storage.load(self.folder / CATALOGUE, Catalogue)[0]

    def file(self, number: int) -> Path:
        """Return a model's path. Its file leaves out a frozen backbone."""
        return self.folder / f"{number}.safetensors"

    @contextmanager
    def changing(self) -> Iterator[Catalogue]:
        """Change the catalogue under a lock, and delete the files that it lacks."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            before = self.catalogue()
            yield (catalogue := before.model_copy(deep=True))
            if catalogue != before:
                storage.save(self.folder / CATALOGUE, catalogue, {})
            self._sweep(catalogue)

    def write(self, info: ModelInfo, save: Save) -> None:
        """Write a model's file and card, while `changing` and before it is entered."""
        save(self.file(info.number))
        write_card(self.file(info.number), info)

    def forget(self, sites: Iterable[str]) -> None:
        """Erase every model that one of these sites has shaped."""
        if not self.exists():
            return
        with self.changing() as catalogue:
            last = max([catalogue.latest, *(one.number for one in catalogue.models)])
            catalogue.erase(erased := dict.fromkeys(sites, last))
            catalogue.erased |= erased
            catalogue.told = {
                s: o for s, o in catalogue.told.items() if s not in erased
            }

    def follow(
        self,
        site: str,
        run: str,
        offer: Offer,
        arrival: tuple[ModelInfo, Save] | None = None,
    ) -> list[int]:
        """At a site, keep to the server's offer, and list the models that it lacks.

        The model in use stays until its successor is here, and a chosen one for good.
        """
        with self.changing() as catalogue:
            catalogue.site, catalogue.run = site, run
            if arrival:
                self.write(*arrival)
                catalogue.enter(arrival[0])
            here = {
                one.number
                for one in catalogue.models
                if offer.digests.get(one.number) == one.digest()
                and self.file(one.number).exists()
            }
            if offer.in_use is None or offer.in_use in here:
                catalogue.in_use = offer.in_use
            wanted = {*offer.digests, catalogue.in_use, catalogue.chosen}
            catalogue.drop(lambda one: one.number not in wanted)
            catalogue.erase(offer.erased)
            if arrival and catalogue.current:
                catalogue.arrived = time.time()
        return sorted({*offer.digests} - here)

    def choose(self, number: int | None) -> None:
        """At a site, use this model from now on, or with None the server's again."""
        with self.changing() as catalogue:
            catalogue.chosen = (
                None if number is None else catalogue.require(number).number
            )

    def _sweep(self, catalogue: Catalogue) -> None:
        found = (
            (path, re.fullmatch(OURS, path.name)) for path in self.folder.iterdir()
        )
        strays = [p for p, m in found if m and (m[3] or not catalogue.find(int(m[1])))]
        for path in strays:
            path.unlink()
        if strays:
            storage.sync_folder(self.folder)
