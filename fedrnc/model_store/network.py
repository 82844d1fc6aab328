"""A model file's header, and the network that its arrays make."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from fedrnc.base.names import loose
from fedrnc.learning import models
from fedrnc.learning.backbones import dinov2, weight_names
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.learning.backbones.weight_names import NETWORK
from fedrnc.learning.strangeness import Distance, judged
from fedrnc.maths import Arrays
from fedrnc.protocol.models import ModelInfo
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Bits, Crop, Frame, Settings

JUDGE = "strangeness."  # starts the names of the arrays that tell unknown classes


class ModelHeader(Architecture, frozen=True):
    """A model file's header: its architecture, its classes and its input.

    Images are upright RGB, framed as `crop` says, as (pixel - mean) / std. If it is
    `frozen`, the file leaves out the backbone.
    """

    KIND: ClassVar[str] = "model"

    classes: list[str]
    renamed: Sequence[tuple[str, str]] = ()  # sites' other names for those
    crop: Crop = 0.0
    bits: Bits = "auto"
    mean: float = models.PIXEL_MEAN
    std: float = models.PIXEL_STD
    info: ModelInfo | None = None

    @classmethod
    def in_run(
        cls, architecture: Architecture, settings: Settings, info: ModelInfo
    ) -> Self:
        """Make the header of a run's model, as a store keeps it."""
        known = {*map(loose, info.classes)}
        return cls(
            **architecture.model_dump(exclude={"precision"}),
            classes=info.classes,
            renamed=[p for p in settings.classes.rename if loose(p[1]) in known],
            crop=settings.data.crop,
            bits=settings.data.bits,
            info=info,
        )

    @property
    def frame(self) -> Frame:
        return Frame(self.size, self.crop, self.bits)

    @property
    def architecture(self) -> Architecture:
        return Architecture(**{k: getattr(self, k) for k in Architecture.model_fields})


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
        frozen = features[:, : len(self.judge.centre)]  # an adapter's would follow
        return judged(logits, self.judge(frozen))


def parted(arrays: Arrays) -> tuple[Arrays, Arrays]:
    """Part a model file's arrays into its weights, and those of its `Distance`."""
    judge = {k.removeprefix(JUDGE): a for k, a in arrays.items() if k.startswith(JUDGE)}
    return {k: a for k, a in arrays.items() if not k.startswith(JUDGE)}, judge


def without_backbone(arrays: Arrays) -> Arrays:
    """Leave a pretrained backbone's weights out of a model file's arrays."""
    return {k: a for k, a in arrays.items() if not k.startswith("backbone.")}


def with_backbone(header: ModelHeader, arrays: Arrays) -> tuple[ModelHeader, Arrays]:
    """Put a frozen backbone back under its head, so that the file needs no other."""
    if not header.frozen:
        return header, arrays
    architecture = header.architecture
    weights = {"": models.pretrained_weights(architecture)}
    whole = arrays | weight_names.on_disk(architecture, weights)[""]
    return header.model_copy(update={"frozen": False}), whole


def predictor_of(header: ModelHeader, arrays: Arrays, device: str) -> Predictor:
    """Build a model. A backbone that the file leaves out is this machine's copy."""
    (weights, judge), architecture = parted(arrays), header.architecture
    named = {
        key.removeprefix(NETWORK): torch.from_numpy(value)
        for key, value in weights.items()
        if key.startswith(NETWORK)
    }
    backbone = _local(architecture) if header.frozen else _own(header, named)
    if backbone:
        architecture = architecture.model_copy(update={"frozen": True})
        weights = {k: v for k, v in weights.items() if not k.startswith(NETWORK)}
    weights = weight_names.in_memory(architecture, {"": weights})[""]
    weight_names.check_names(architecture, weights)
    classifier = models.load_model(architecture, weights, device, named)
    distance = Distance(judge) if judge else None
    return Predictor(classifier, distance, backbone).to(device).eval()


def is_sound(header: ModelHeader, arrays: Arrays) -> bool:
    """Whether the arrays make a model of this header, and hold nothing else."""
    (weights, judge), architecture = parted(arrays), header.architecture
    if not all(a.dtype.kind in "fi" and np.isfinite(a).all() for a in arrays.values()):
        return False
    blank = torch.zeros((1, header.size, header.size, 3), dtype=torch.uint8)
    if header.frozen and header.pretrained:
        blank = torch.zeros((1, header.pretrained.outputs))
    try:
        weights = weight_names.in_memory(architecture, {"": weights})[""]
        classifier = models.load_model(architecture, weights, "cpu")
        distance = Distance(judge) if judge else None
        with torch.no_grad():
            probabilities = Predictor(classifier, distance).eval()(blank)[0]
    except (LookupError, RuntimeError, TypeError, ValueError):
        return False
    needed = dict(distance.named_buffers()) if distance else {}
    return {*judge} == {*needed} and probabilities.shape == (1, len(header.classes))


def _local(architecture: Architecture) -> nn.Module:
    assert architecture.pretrained
    return FeaturePass(architecture, architecture.pretrained, "cpu", "float32").load()


def _own(header: ModelHeader, named: dinov2.Weights) -> nn.Module | None:
    """Build the backbone from our own DINOv2, if that can run these weights.

    It needs no transformers, whose import takes longer than 100 images do.
    """
    spec = header.pretrained
    return dinov2.Dinov2(spec, named) if spec and dinov2.can_run(spec, named) else None
