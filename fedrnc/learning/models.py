"""The networks, and their weights as plain arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedrnc.maths import Arrays

HEAD = ("head.weight", "head.bias")
PIXEL_MEAN = PIXEL_STD = 127.5
Norm = Callable[[int], nn.Module]


class Classifier(nn.Module):
    """A backbone and a linear head, over uint8 images of (batch, size, size, 3)."""

    def __init__(self, name: str, size: int, classes: int) -> None:
        super().__init__()
        # Group norm does not depend on which classes a site's batches hold.
        norm: Norm = (
            partial(nn.GroupNorm, 4) if name.endswith("-gn") else nn.BatchNorm2d
        )
        self.backbone, width = BACKBONES[name.removesuffix("-gn")](size, norm)
        self.head = nn.Linear(width, classes)

    def features(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float()  # channels-last, without a copy
        features: Tensor = self.backbone((pixels - PIXEL_MEAN) / PIXEL_STD)
        return features

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


def small_cnn(size: int, norm: Norm) -> tuple[nn.Module, int]:
    """Three convolutions, or more for larger images, and one hidden layer."""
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


def resnet18(size: int, norm: Norm) -> tuple[nn.Module, int]:
    """torchvision's ResNet-18, with the usual gentler first layer for small images."""
    from torchvision.models import resnet18

    network = resnet18(norm_layer=norm)
    network.fc = nn.Identity()
    if size <= 64:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    if size <= 32:
        network.maxpool = nn.Identity()
    return network, 512


BACKBONES: dict[str, Callable[[int, Norm], tuple[nn.Module, int]]] = {
    "cnn": small_cnn,
    "resnet18": resnet18,
}


def initial_weights(name: str, size: int, seed: int) -> Arrays:
    """A random backbone, under a head that has no class yet."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        weights = weights_of(Classifier(name, size, classes=1))
    return weights | {key: weights[key][:0] for key in HEAD}


def grow_head(weights: Arrays, classes: int) -> Arrays:
    """Append a row of zeros for each new class."""
    grown = dict(weights)
    for key in HEAD:
        old = weights[key]
        new = np.zeros((classes - len(old), *old.shape[1:]), old.dtype)
        grown[key] = np.concatenate([old, new])
    return grown


def load_model(name: str, size: int, weights: Arrays, device: str) -> Classifier:
    """A model with its own copy of these weights."""
    with torch.device("meta"):
        model = Classifier(name, size, classes=len(weights["head.bias"]))
    tensors = {key: torch.tensor(value) for key, value in weights.items()}
    model.load_state_dict(tensors, assign=True)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def weights_of(model: nn.Module) -> Arrays:
    return {
        key: value.cpu().numpy().copy() for key, value in model.state_dict().items()
    }
