"""`model.safetensors`: the weights, with all that is needed to use them."""

from pathlib import Path

from fedrnc.base import storage
from fedrnc.base.errors import UserError
from fedrnc.learning import models, weight_names
from fedrnc.settings.design import Design
from fedrnc.strategies.engine.checkpoint import Checkpoint
from fedrnc.strategies.interface.records import final_weights

MODEL = "model.safetensors"


class ModelCard(Design, frozen=True):
    """Images are upright RGB, stretched to `size`, as (pixel - mean) / std."""

    classes: list[str]
    mean: float = models.PIXEL_MEAN
    std: float = models.PIXEL_STD


def save_model(path: Path, checkpoint: Checkpoint) -> None:
    """A frozen backbone is put back under its head, so the file needs no other."""
    design, weights = checkpoint.progress.design, final_weights(checkpoint.records)
    if design.frozen:
        weights |= models.pretrained_weights(design)
    card = ModelCard(
        model=design.model,
        size=design.size,
        pretrained=design.pretrained,
        classes=checkpoint.progress.classes,
    )
    storage.save(path, card, weight_names.on_disk(design, {"": weights})[""])


def open_model(path: Path, device: str) -> tuple[ModelCard, models.Classifier]:
    """Load a model from its file, or from its run's folder."""
    file = path / MODEL if path.is_dir() else path
    if not file.exists():
        raise UserError(f"{file} does not exist; give a finished run's folder or model")
    card, weights = storage.load(file, ModelCard)
    weights = weight_names.in_memory(card, {"": weights})[""]
    weight_names.check_names(card, weights)
    if len(weights.get("head.bias", ())) != len(card.classes):
        raise storage.damaged(file, "since its head does not fit its classes")
    return card, models.load_model(card, weights, device)
