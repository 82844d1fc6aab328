"""What comes before and after a pretrained network."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from fedrnc.maths import Array, framing
from fedrnc.settings.architecture import FEATURE_LENGTH, Pretrained

COLOURS = np.array([[0, 0, 0], [255, 255, 255], [201, 118, 37], [9, 240, 133]], "u1")
GREY = (128, 128, 128)


def padded(images: Array) -> Array:
    """Draw each packed picture on grey, as uint8 (samples, size, size, 3)."""
    if not len(rows := framing.packed_rows(images)):
        return images
    squares, size = images.copy(), images.shape[1]
    for row in rows:
        picture = Image.fromarray(framing.unpack(images[row]))
        sides = [max(1, round(size * n / max(picture.size))) for n in picture.size]
        square = Image.new("RGB", (size, size), GREY)
        corner = (size - sides[0]) // 2, (size - sides[1]) // 2
        square.paste(picture.resize(sides, Image.Resampling.BICUBIC), corner)
        squares[row] = square
    return squares


def alike(images: Array, spec: Pretrained | None) -> list[Array]:
    """Split the rows of (samples, size, size, 3) into groups that can share a batch."""
    if spec and spec.framed:
        return framing.by_shape(images)
    return [np.arange(len(images))]


def shown(images: Array, spec: Pretrained | None) -> Array:
    """Turn images that are `alike` into uint8 (samples, height, width, 3)."""
    if spec and spec.framed:
        return np.stack([*map(framing.unpack, images)])
    return padded(images)


class Preprocessor(nn.Module):
    """Turns (batch, 3, height, width) between -1 and 1 into what the network takes."""

    mean_and_std: Tensor

    def __init__(self, spec: Pretrained) -> None:
        super().__init__()
        self.size, self.bgr, self.framed = spec.size, spec.bgr, spec.framed
        self.patch = json.loads(spec.config)["patch_size"] if spec.framed else 0
        mean_and_std = torch.tensor([spec.mean, spec.std])
        self.register_buffer("mean_and_std", mean_and_std, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.framed:  # to the model's scale, and to whole patches
            step = self.framed * self.patch
            counts = ((n * self.size + step // 2) // step for n in pixels.shape[2:])
            sides: list[Any] = [torch.sym_max(n, 1) * self.patch for n in counts]
            if torch.compiler.is_compiling() or sides != [*pixels.shape[2:]]:
                pixels = interpolate(pixels, sides, mode="bicubic")
        elif pixels.shape[-1] != self.size:
            pixels = interpolate(pixels, (self.size, self.size), mode="bicubic")
        mean, std = self.mean_and_std[:, :, None, None]
        return torch.div(((pixels.flip(1) if self.bgr else pixels) + 1) / 2 - mean, std)


def at_length(features: Tensor) -> Tensor:
    """Scale each of (batch, features) to the length that all backbones share."""
    return FEATURE_LENGTH * normalize(features)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Join several (batch, width) into one feature, in which each counts the same."""
    if len(parts) == 1:
        return at_length(parts[0])
    return at_length(torch.cat([normalize(part) for part in parts], dim=1))


def measured(processor: Any) -> dict[str, Any]:
    """Measure a processor's mean, std and order of channels, for a `Pretrained`.

    Its attributes would not tell: each family has switches of its own.
    """
    found = np.stack([_processed(processor, colour) for colour in COLOURS])
    std = 1 / (found[1] - found[0])
    mean = -found[0] * std
    for bgr in (False, True):
        colours = COLOURS[:, ::-1] if bgr else COLOURS
        if np.allclose(found * std + mean, colours / 255, atol=1e-4):
            return {"mean": _rounded(mean), "std": _rounded(std), "bgr": bgr}
    raise ValueError("its processor does more than shift and scale each channel")


def _processed(processor: Any, colour: Array) -> Array:
    image = Image.fromarray(np.tile(colour, (64, 64, 1)))
    pixels = processor(images=image, return_tensors="pt")["pixel_values"]
    if pixels.shape[:-2] != (1, 3):
        raise ValueError("its processor does not give one picture of three channels")
    middle = pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    return np.array(middle.tolist())


def _rounded(values: Array) -> tuple[float, ...]:
    """Round values, so that machines whose last bits differ still agree."""
    return tuple(float(f"{round(value, 7):.6g}") + 0.0 for value in values)
