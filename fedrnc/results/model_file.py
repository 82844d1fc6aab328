"""`model.safetensors`: the weights, with all that is needed to use them."""

import logging
import shlex
from contextlib import suppress
from pathlib import Path

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.maths import Arrays
from fedrnc.model_store.card import card_beside, write_card
from fedrnc.model_store.network import (
    ModelHeader,
    Predictor,
    predictor_of,
    with_backbone,
    without_backbone,
)
from fedrnc.model_store.places import find_store, remark_on_runs
from fedrnc.model_store.store import ModelStore

MODEL = "model.safetensors"

log = logging.getLogger(__name__)


def open_model(path: Path, device: str) -> tuple[ModelHeader, Predictor]:
    """Load a model from its file, or the one in use from a run's or a site's folder."""
    header, arrays = read_model(path)
    return header, predictor_of(header, arrays, device)


def read_model(path: Path) -> tuple[ModelHeader, Arrays]:
    """Read the file of the model that `open_model` loads."""
    if path.is_file():
        return _read(path)
    if not path.is_dir():
        raise UserError(f"{path} does not exist; give a run, a site's state or a model")
    whole = _read(path / MODEL) if (path / MODEL).exists() else None
    store = ModelStore(path) if whole else find_store(path)
    if whole and store and not store.exists():
        return whole
    if store is None:
        raise UserError(
            f"{path} holds no model; give a finished run's folder, or the state of a "
            "site that has been in one"
        )
    if remark := remark_on_runs(path, store):
        log.warning("Warning: %s", remark)
    catalogue = store.catalogue()
    if catalogue.current is None:
        choice = f"; or see `fedrnc models {shlex.quote(str(path))}`"
        raise UserError(
            f"{path} has no model in use until the run's next fit ends"
            + choice * bool(catalogue.models)
        )
    if whole and whole[0].info and whole[0].info.number == catalogue.current:
        return whole
    return _read(store.file(catalogue.current))


def save_whole(path: Path, header: ModelHeader, arrays: Arrays) -> None:
    """Write a model as one file that needs no other."""
    storage.save(path, *with_backbone(header, arrays))


def write_model_in_use(folder: Path) -> None:
    """Bring a run's `model.safetensors` and its card in line with its catalogue."""
    store, path = ModelStore(folder), folder / MODEL
    with store.changing() as catalogue:  # for its lock
        if not (info := catalogue.find(catalogue.in_use)):
            for stale in (path, card_beside(path)):
                stale.unlink(missing_ok=True)
            return
        write_card(path, info)
        last, held = None, Arrays()
        with suppress(UserError, FileNotFoundError):
            last, held = storage.load(path, ModelHeader)
        if last and last.info == info:
            return
        header, arrays = _read(store.file(info.number))
        if header.frozen and last and _has_same_backbone(last, header):
            # Opening the checkpoint anew would import transformers, for seconds.
            arrays |= {key: held[key] for key in held.keys() - without_backbone(held)}
            header = header.model_copy(update={"frozen": False})
        save_whole(path, header, arrays)


def _has_same_backbone(whole: ModelHeader, new: ModelHeader) -> bool:
    """Whether a whole model of this run holds the frozen backbone that `new` lacks."""
    if whole.frozen or not (whole.info and new.info):
        return False
    return (whole.info.run, whole.pretrained) == (new.info.run, new.pretrained)


def _read(file: Path) -> tuple[ModelHeader, Arrays]:
    header, arrays = storage.load(file, ModelHeader)
    if len(arrays.get("head.bias", ())) != len(header.classes):
        raise storage.damaged(file, "since its head does not fit its classes")
    return header, arrays
