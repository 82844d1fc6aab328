"""`model.safetensors`: the weights, with all that is needed to use them."""

from pathlib import Path

from pydantic import BaseModel

from fedrnc import storage
from fedrnc.errors import UserError
from fedrnc.learning.models import PIXEL_MEAN, PIXEL_STD, Classifier, load_model
from fedrnc.strategies.checkpoint import Checkpoint

MODEL = "model.safetensors"


class ModelCard(BaseModel):
    """Images are upright RGB, stretched to `size`, as (pixel - mean) / std."""

    model: str
    classes: list[str]
    size: int
    mean: float = PIXEL_MEAN
    std: float = PIXEL_STD


def save_model(path: Path, checkpoint: Checkpoint) -> None:
    settings, classes = checkpoint.progress.settings, checkpoint.progress.classes
    card = ModelCard(
        model=settings.model.name, classes=classes, size=settings.data.size
    )
    storage.save(path, card, checkpoint.records["weights"])


def open_model(path: Path, device: str) -> tuple[ModelCard, Classifier]:
    """Load a model from its file, or from its run's folder."""
    file = path / MODEL if path.is_dir() else path
    if not file.exists():
        raise UserError(f"{file} does not exist; give a finished run's folder or model")
    card, weights = storage.load(file, ModelCard)
    return card, load_model(card.model, card.size, weights, device)
