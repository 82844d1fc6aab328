"""`model.safetensors`: the weights, with all that is needed to use them."""

from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.learning import models
from fedrnc.learning.backbones import dinov2, weight_names
from fedrnc.learning.backbones.weight_names import NETWORK
from fedrnc.learning.strangeness import Distance, judged
from fedrnc.maths import Arrays
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Bits, Crop, Frame
from fedrnc.strategies.catalogue import refits
from fedrnc.strategies.interface.records import final_weights

MODEL = "model.safetensors"
JUDGE = "strangeness."  # starts the names of the arrays that tell unknown classes


class ModelCard(Architecture, frozen=True):
    """A model file's header: its architecture, its classes and its input.

    Images are upright RGB, framed as `crop` says, as (pixel - mean) / std.
    """

    KIND: ClassVar[str] = "model"

    classes: list[str]
    crop: Crop = 0.0
    bits: Bits = "auto"
    mean: float = models.PIXEL_MEAN
    std: float = models.PIXEL_STD

    @property
    def frame(self) -> Frame:
        return Frame(self.size, self.crop, self.bits)


class Predictor(nn.Module):
    """Maps uint8 images to their probabilities, and to their strangeness if it can.

    The images are (batch, height, width, 3), as `preprocessing.shown` gives them.
    """

    def __init__(
        self,
        classifier: models.Classifier,
        judge: Distance | None,
        backbone: nn.Module | None = None,  # if the classifier is a head alone
    ) -> None:
        super().__init__()
        self.classifier, self.judge, self.backbone = classifier, judge, backbone

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        inputs = self.backbone(models.scaled(images)) if self.backbone else images
        features = self.classifier.features(inputs)
        logits = self.classifier.head(features)
        if self.judge is None:
            return (logits.softmax(1),)
        return judged(logits, self.judge(features))


def save_model(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint's final model, with its card.

    A frozen backbone is put back under its head, so the file needs no other.
    """
    state, records = checkpoint.state, checkpoint.records
    architecture, weights = state.architecture, final_weights(records)
    if architecture.frozen:
        weights |= models.pretrained_weights(architecture)
    card = ModelCard(
        model=architecture.model,
        size=architecture.size,
        crop=state.settings.data.crop,
        bits=state.settings.data.bits,
        pretrained=architecture.pretrained,
        classes=state.classes.names,
    )
    arrays = weight_names.on_disk(architecture, {"": weights})[""]
    if refits(state.settings.method) and "usual" in records.get("strangeness", {}):
        arrays |= {JUDGE + k: v for k, v in records["strangeness"].items()}
    storage.save(path, card, arrays)


def open_model(path: Path, device: str) -> tuple[ModelCard, Predictor]:
    """Load a model from its file, or from its run's folder."""
    file = path / MODEL if path.is_dir() else path
    if not file.exists():
        raise UserError(f"{file} does not exist; give a finished run's folder or model")
    card, weights = storage.load(file, ModelCard)
    judge = {
        k.removeprefix(JUDGE): weights.pop(k) for k in [*weights] if k.startswith(JUDGE)
    }
    architecture, backbone = card, _own_backbone(card, weights)
    if backbone:
        architecture = card.model_copy(update={"frozen": True})
        weights = {k: v for k, v in weights.items() if not k.startswith(NETWORK)}
    weights = weight_names.in_memory(architecture, {"": weights})[""]
    weight_names.check_names(architecture, weights)
    if len(weights.get("head.bias", ())) != len(card.classes):
        raise storage.damaged(file, "since its head does not fit its classes")
    classifier = models.load_model(architecture, weights, device)
    distance = Distance(judge) if judge else None
    return card, Predictor(classifier, distance, backbone).to(device).eval()


def _own_backbone(card: ModelCard, weights: Arrays) -> nn.Module | None:
    """Build the backbone from our own DINOv2, if that can run these weights.

    It needs no transformers, whose import takes longer than 100 images do.
    """
    named = {
        key.removeprefix(NETWORK): torch.from_numpy(value)
        for key, value in weights.items()
        if key.startswith(NETWORK)
    }
    spec = card.pretrained
    return dinov2.Dinov2(spec, named) if spec and dinov2.can_run(spec, named) else None
