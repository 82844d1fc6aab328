"""A frozen DINOv2, straight from its checkpoint's weights.

It gives the features of transformers' model without that library, whose import takes
seconds, and with less work: norms and layer scales are folded into the linear layers,
and the last block computes the class token alone.
"""

import json
import math
from collections.abc import Collection, Mapping
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrnc.learning.backbones import int8
from fedrnc.learning.backbones.kernels import Dense, attention, query_scale
from fedrnc.learning.backbones.preprocessing import Preprocessor, joined
from fedrnc.settings.architecture import Pretrained
from fedrnc.settings.sections import Precision

Weights = Mapping[str, Tensor]
Layer = tuple[Tensor, Tensor]  # a weight and a bias
QUERY = "attention.attention.query"
KIND = {"model_type": "dinov2", "hidden_act": "gelu", "qkv_bias": True}
KIND["use_swiglu_ffn"] = False
READS = (
    *KIND,
    "patch_size",
    "layer_norm_eps",
    "num_attention_heads",
    "num_hidden_layers",
)


def is_plain(spec: Pretrained) -> bool:
    """Whether `Dinov2` implements the architecture. DINOv2-giant's differs."""
    config = json.loads(spec.config)
    square = isinstance(config.get("patch_size"), int)
    return square and all(config.get(key) == value for key, value in KIND.items())


def can_run(spec: Pretrained, names: Collection[str]) -> bool:
    """Whether `Dinov2` implements it, and knows these names of the Hub's weights."""
    return is_plain(spec) and f"encoder.layer.0.{QUERY}.weight" in names


def averaged_blocks(spec: Pretrained) -> list[int]:
    """The blocks, counted from 1, whose mean patches follow the class token."""
    if not spec.patch_means:
        return []
    depth = json.loads(spec.config)["num_hidden_layers"]
    return [max(3 * depth // 4, 1), max(depth // 2, 1)]


class Dinov2(nn.Module):
    """DINOv2, from pixels between -1 and 1 to features, like `pretrained.Backbone`."""

    first: Tensor  # the class token
    rotation: Tensor | None  # of the tokens
    places: Tensor  # what is added to each patch, or the grid to draw that from

    def __init__(
        self, spec: Pretrained, weights: Weights, precision: Precision = "float32"
    ) -> None:
        super().__init__()
        config = json.loads(spec.config)
        self.prepare = Preprocessor(spec)
        self.patch, heads = config["patch_size"], config["num_attention_heads"]
        self.any_shape, self.averaged = bool(spec.framed), averaged_blocks(spec)
        self.trunk, self.grid, width = spec.trunk, spec.grid, spec.token
        # Its weights stay at 1 and 0. PyTorch's kernel is slower without any.
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"]).requires_grad_(False)
        parts = _Parts(weights, precision, width)
        self.register_buffer("rotation", parts.rotation)
        weight, bias = parts.layer("embeddings.patch_embeddings.projection")
        weight = weight.permute(0, 2, 3, 1).flatten(1)  # channels last, as pixels are
        self.embed = Dense(*parts.writing((weight, bias)))
        first, places = _positions(weights)
        if not self.any_shape:
            places = _stretched(places, [spec.size // self.patch] * 2)
        self.register_buffer("first", parts.turned(first))
        self.register_buffer("places", parts.turned(places))
        self.blocks = nn.ModuleList(
            _Block(parts, f"encoder.layer.{i}.", heads, self.norm)
            for i in range(config["num_hidden_layers"])
        )
        same = torch.eye(width), torch.zeros(width)
        self.last = Dense(*parts.reading("layernorm", same))

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn (batch, 3, height, width) into (batch, the spec's outputs)."""
        pixels, places = self.prepare(pixels), self.places
        sides = [n // self.patch for n in pixels.shape[2:]]
        if self.any_shape:
            places = self._places(*sides)
        tokens = self.embed(_patches(pixels, sides, self.patch)) + places
        tokens = torch.cat([self.first.expand(tokens.shape[0], 1, -1), tokens], dim=1)
        means, pooled = {}, []
        for number, block in enumerate(self.blocks, 1):
            if number in self.averaged:
                tokens = block(tokens, None)
                means[number] = self.norm(tokens[:, 1:]).mean(dim=1)
            else:
                tokens = block(tokens, 1 if block is self.blocks[-1] else None)
            if number == self.trunk:
                pooled.append(self._pooled(tokens, sides))
        parts = [self.norm(tokens[:, 0]), *(means[n] for n in self.averaged)]
        return torch.cat([joined([self.last(part) for part in parts]), *pooled], dim=1)

    def _places(self, rows: int, columns: int) -> Tensor:
        """The places of a grid, which are kept for the next picture of that shape."""
        if torch.compiler.is_compiling():
            return _stretched(self.places, [rows, columns])
        return _remembered(self.places, rows, columns)

    def _pooled(self, tokens: Tensor, sides: list[int]) -> Tensor:
        """The class token, and the patches on a grid of one size, all in a row."""
        patches = torch.unflatten(tokens[:, 1:].mT, 2, sides)
        patches = functional.interpolate(patches, [self.grid] * 2, mode="bilinear")
        tokens = torch.cat([tokens[:, :1], patches.flatten(2).mT], dim=1)
        return (tokens if self.rotation is None else tokens @ self.rotation.T).flatten(
            1
        )


class _Block(nn.Module):
    def __init__(self, parts: "_Parts", at: str, heads: int, norm: nn.Module) -> None:
        super().__init__()
        self.heads, self.norm = heads, norm
        three = (QUERY.replace("query", name) for name in ("query", "key", "value"))
        query, key, value = (parts.layer(at + name) for name in three)
        scale = query_scale(len(query[1]) // heads)
        weight, bias = (torch.cat([query[i] * scale, key[i], value[i]]) for i in (0, 1))
        self.attend = parts.reader(at + "norm1", (weight, bias))
        self.merge = parts.writer(at + "attention.output.dense", at + "layer_scale1")
        self.widen = parts.reader(at + "norm2", parts.layer(at + "mlp.fc1"), gelu=True)
        self.narrow = parts.writer(at + "mlp.fc2", at + "layer_scale2")

    def forward(self, tokens: Tensor, wanted: int | None) -> Tensor:
        """Transform (batch, tokens, width), for the first `wanted` tokens or all."""
        three = self.attend(self.norm(tokens)).unflatten(2, (3, self.heads, -1))
        tokens = tokens[:, :wanted].add(self.merge(attention(three, wanted)))
        return tokens.add_(self.narrow(self.widen(self.norm(tokens))))


class _Parts:
    """Builds the layers that read the tokens, and those that write to them.

    For int8 the tokens are held rotated, which those layers undo and do at no cost.
    """

    def __init__(self, weights: Weights, precision: Precision, width: int) -> None:
        self.weights, self.precision = weights, precision
        self.rotation = int8.rotation(width) if precision == "int8" else None

    def layer(self, name: str) -> Layer:
        weight, bias = (self.weights[f"{name}.{part}"] for part in ("weight", "bias"))
        return weight.float(), bias.float()

    def turned(self, rows: Tensor) -> Tensor:
        return rows if self.rotation is None else rows @ self.rotation

    def reading(self, norm: str, layer: Layer) -> Layer:
        (scale, shift), (weight, bias) = self.layer(norm), layer
        return self.turned(weight * scale), bias + weight @ shift

    def writing(self, layer: Layer) -> Layer:
        return self.turned(layer[0].T).T.contiguous(), self.turned(layer[1])

    def reader(self, norm: str, layer: Layer, gelu: bool = False) -> nn.Module:
        return self._built(int8.NormalisedLinear, self.reading(norm, layer), gelu)

    def writer(self, name: str, scale: str) -> nn.Module:
        (weight, bias), by = self.layer(name), self.weights[f"{scale}.lambda1"].float()
        return self._built(int8.Linear, self.writing((by[:, None] * weight, by * bias)))

    def _built(
        self, in_integers: type[int8.Linear], layer: Layer, gelu: bool = False
    ) -> nn.Module:
        if self.precision == "int8":
            return in_integers(*layer, gelu)
        weight, bias = (part.to(getattr(torch, self.precision)) for part in layer)
        return Dense(weight, bias, gelu)


def _patches(pixels: Tensor, sides: list[int], patch: int) -> Tensor:
    """Cut (batch, 3, height, width) into (batch, patches, a patch's values)."""
    rows, columns = sides
    whole = pixels[:, :, : rows * patch, : columns * patch]
    cells = whole.reshape(-1, 3, rows, patch, columns, patch).permute(0, 2, 4, 3, 5, 1)
    return cells.reshape(-1, rows * columns, 3 * patch**2)


def _positions(weights: Weights) -> tuple[Tensor, Tensor]:
    """The class token in its place, and the patches' places, (patches, width)."""
    [places] = weights["embeddings.position_embeddings"].float()
    return weights["embeddings.cls_token"].float() + places[0], places[1:]


@lru_cache(maxsize=32)
def _remembered(places: Tensor, rows: int, columns: int) -> Tensor:
    return _stretched(places, [rows, columns]).contiguous()


def _stretched(places: Tensor, sides: list[int]) -> Tensor:
    """Interpolate the places of a square grid to a grid of (rows, columns)."""
    grid = torch.unflatten(places.T, 1, (math.isqrt(len(places)), -1))
    return functional.interpolate(grid[None], sides, mode="bicubic")[0].flatten(1).T
