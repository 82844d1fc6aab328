"""The networks, and their weights as plain arrays."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from threading import RLock

import torch
from torch import Tensor, nn

from fedrnc.learning.backbones.adapter import Adapter, Weights, blank_adapter, tokens_in
from fedrnc.learning.backbones.pretrained import blank_backbone, checked_backbone
from fedrnc.learning.copies import filled
from fedrnc.learning.devices import layout_on
from fedrnc.learning.heads import Head, head_for
from fedrnc.maths import Arrays, Rng
from fedrnc.maths.head import HEAD, Shapes, adapts, grow_head
from fedrnc.settings.architecture import Architecture

PIXEL_MEAN = PIXEL_STD = 127.5
Norm = Callable[[int], nn.Module]
GLOBAL_GENERATOR = RLock()  # layers draw from it, and a sweep's runs share a process


class Classifier(nn.Module):
    """A backbone and a head, over uint8 images of (batch, size, size, 3).

    If the architecture is frozen, it is the head and any adapter, and its inputs are
    what the frozen pass gives.
    """

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone, width = _backbone(architecture)
        self.head: nn.Linear | Head = nn.Linear(width, classes)
        self.adapter: Adapter | None = None
        self.mixed_precision = False  # for the backbone, and only while it trains

    @property
    def device(self) -> torch.device:
        return self.head.bias.device

    def features(self, inputs: Tensor) -> Tensor:
        """Return the features that the head sees, (batch, features)."""
        if self.architecture.frozen and (spec := self.architecture.pretrained):
            frozen = inputs[:, : spec.width].float() if spec.grid else inputs
            if self.adapter is None:
                return frozen
            return torch.cat([frozen, self.adapter(tokens_in(inputs, spec))], dim=1)
        halved = self.mixed_precision and self.training
        with (
            torch.autocast(self.device.type, torch.bfloat16)
            if halved
            else nullcontext()
        ):
            features: Tensor = self.backbone(scaled(inputs))
        return features.float()

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits, (batch, classes)."""
        logits: Tensor = self.head(self.features(inputs))
        return logits


def scaled(images: Tensor) -> Tensor:
    """Turn uint8 (batch, size, size, 3) into (batch, 3, size, size) from -1 to 1."""
    pixels = images.permute(0, 3, 1, 2).float()  # channels-last, without a copy
    pixels = pixels.contiguous(memory_format=layout_on(images.device))
    return (pixels - PIXEL_MEAN) / PIXEL_STD


def _backbone(architecture: Architecture) -> tuple[nn.Module, int]:
    if spec := architecture.pretrained:
        return nn.Identity() if architecture.frozen else blank_backbone(
            spec
        ), spec.width
    # Group norm does not depend on which classes a site's batches hold.
    norm = (
        partial(nn.GroupNorm, 4)
        if architecture.model.endswith("-gn")
        else nn.BatchNorm2d
    )
    return BACKBONES[architecture.model.removesuffix("-gn")](architecture.size, norm)


def small_cnn(size: int, norm: Norm) -> tuple[nn.Module, int]:
    """Build three convolutions, or more for larger images, and one hidden layer."""
    layers: list[nn.Module] = []
    channels, width = 3, 16
    while size > 4 or channels < 64:
        layers += [
            nn.Conv2d(channels, width, 3, padding=1, bias=False),
            nn.MaxPool2d(2),  # here, it saves the next two layers most of their work
            norm(width),
            nn.ReLU(inplace=True),
        ]
        channels, width, size = width, min(2 * width, 128), size // 2
    hidden = nn.Linear(channels * size * size, 128)
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU()), 128


def resnet(depth: int, size: int, norm: Norm) -> tuple[nn.Module, int]:
    """torchvision's ResNet, with the usual gentler first layer for small images."""
    from torchvision.models import get_model

    network = get_model(f"resnet{depth}", norm_layer=norm)
    network.fc = nn.Identity()
    if size <= 64:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    if size <= 32:
        network.maxpool = nn.Identity()
    return network, 512


def lenet(size: int, norm: Norm) -> tuple[nn.Module, int]:
    """LeNet-5 as it is built today, with ReLU and max pooling. It has no norm."""
    side = ((size - 4) // 2 - 4) // 2
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * side * side, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()),
    ), 84


BACKBONES: dict[str, Callable[[int, Norm], tuple[nn.Module, int]]] = {
    "cnn": small_cnn,
    "lenet": lenet,
    "resnet18": partial(resnet, 18),
    "resnet34": partial(resnet, 34),
}


def initial_weights(architecture: Architecture, seed: int) -> Arrays:
    """A random or a pretrained backbone, under a head that has no class yet."""
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        weights = weights_of(Classifier(architecture, classes=1))
        if architecture.tuned:
            weights |= pretrained_weights(architecture)
    return weights | {key: weights[key][:0] for key in HEAD}


def weight_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Return the shape of each weight, under a linear head of one class."""
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        weights = weights_of(Classifier(architecture, classes=1))
    return {key: value.shape for key, value in weights.items()}


def fresh_model(
    architecture: Architecture, classes: int, rng: Rng, device: str
) -> Classifier:
    """Build a model with a random head, and without the federation's weights."""
    weights = grow_head(
        initial_weights(architecture, int(rng.integers(2**63))), classes
    )
    weights["head.weight"] += rng.normal(0, 0.01, weights["head.weight"].shape)
    return load_model(architecture, weights, device)


def pretrained_weights(architecture: Architecture) -> Arrays:
    """The backbone's weights, from this machine's copy of its checkpoint."""
    weights = weights_of(checked_backbone(architecture))
    return {f"backbone.{key}": value for key, value in weights.items()}


def load_model(
    architecture: Architecture,
    weights: Arrays,
    device: str,
    base: Weights | None = None,
) -> Classifier:
    """Build a model with its own copy of these weights.

    An adapter changes the checkpoint `base`, or else this machine's copy of that.
    """
    if not architecture.pretrained:  # a small site's step has no time to build one
        blank, shapes = _blank(architecture, len(weights["head.bias"]))
        if shapes == {key: value.shape for key, value in weights.items()}:
            return filled(blank, weights, device, layout_on(torch.device(device)))
    # Some pretrained networks have buffers that are not among their weights.
    with GLOBAL_GENERATOR, torch.device("cpu" if architecture.tuned else "meta"):
        model = Classifier(architecture, classes=len(weights["head.bias"]))
        if "head.weight" not in weights:
            model.head = head_for(weights)
        if "head.proxies" in weights and isinstance(model.backbone, nn.Sequential):
            model.backbone[-1] = nn.Identity()  # a ReLU's zeros would have no cosine
        if adapts(weights):
            model.head = nn.Linear(*weights["head.weight"].shape[::-1])
    if adapts(weights):
        model.adapter = blank_adapter(architecture, weights, base)
    tensors = {key: torch.tensor(value) for key, value in weights.items()}
    model.load_state_dict(tensors, assign=True)
    model.to(device, memory_format=layout_on(torch.device(device)))  # type: ignore[call-overload]
    return model


@lru_cache(16)
def _blank(architecture: Architecture, classes: int) -> tuple[Classifier, Shapes]:
    with GLOBAL_GENERATOR, torch.device("meta"):
        model = Classifier(architecture, classes)
    return model, {key: (*value.shape,) for key, value in model.state_dict().items()}


def weights_of(model: nn.Module) -> Arrays:
    """A copy of a model's weights and persistent buffers."""
    return {
        key: value.cpu().numpy().copy() for key, value in model.state_dict().items()
    }
