"""A second copy of a DINOv2's last blocks, with low-rank changes (Hu et al., 2022).

It reads the tokens that the frozen pass leaves beside each feature. So the blocks
before it run once for an image, and the frozen feature stays as it is.
"""

import json
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import safetensors
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrnc.learning.backbones import hub
from fedrnc.maths import Arrays, Rng
from fedrnc.maths.head import ADAPTER
from fedrnc.settings.architecture import FEATURE_LENGTH, Architecture, Pretrained

Weights = Mapping[str, Tensor]
Layer = tuple[Tensor, Tensor]  # a weight and a bias


class Adapter(nn.Module):
    """From tokens, (batch, tokens, width), to features, (batch, width).

    Its state is the changes alone, without which it gives the frozen class token.
    `base` is the checkpoint, by the Hub's names.
    """

    scale: Tensor  # of the last norm
    shift: Tensor

    def __init__(self, spec: Pretrained, base: Weights, rank: int) -> None:
        super().__init__()
        config = json.loads(spec.config)
        self.eps, heads = config["layer_norm_eps"], config["num_attention_heads"]
        self.blocks = nn.ModuleList(
            _Block(base, f"encoder.layer.{i}.", heads, self.eps, rank)
            for i in range(spec.trunk, config["num_hidden_layers"])
        )
        for name, value in zip(
            ("scale", "shift"), _layer(base, "layernorm"), strict=True
        ):
            self.register_buffer(name, value, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, 1 if block is self.blocks[-1] else None)
        normed = functional.layer_norm(
            tokens[:, 0], self.scale.shape, self.scale, self.shift, self.eps
        )
        return FEATURE_LENGTH * functional.normalize(normed, dim=1)

    def round_to(self, dtype: torch.dtype) -> None:
        """Multiply in this type. The changes and the tokens stay in float32."""
        for layer in self.modules():
            if isinstance(layer, _LowRank):
                layer.weight, layer.bias = layer.weight.to(dtype), layer.bias.to(dtype)


class _Block(nn.Module):
    def __init__(
        self, base: Weights, at: str, heads: int, eps: float, rank: int
    ) -> None:
        super().__init__()
        self.heads, self.eps = heads, eps

        def reader(norm: str, *names: str) -> _LowRank:
            scale, shift = _layer(base, at + norm)
            layers = (_layer(base, at + name) for name in names)
            weight, bias = map(torch.cat, zip(*layers, strict=True))
            return _LowRank(weight * scale, bias + weight @ shift, rank)

        def writer(name: str, scale: str) -> _LowRank:
            (weight, bias), by = _layer(base, at + name), base[f"{at}{scale}.lambda1"]
            return _LowRank(by[:, None] * weight, by * bias, rank)

        three = (f"attention.attention.{name}" for name in ("query", "key", "value"))
        self.attend = reader("norm1", *three)
        self.merge = writer("attention.output.dense", "layer_scale1")
        self.widen = reader("norm2", "mlp.fc1")
        self.narrow = writer("mlp.fc2", "layer_scale2")

    def forward(self, tokens: Tensor, wanted: int | None) -> Tensor:
        """Transform (batch, tokens, width), for the first `wanted` tokens or all."""
        three = self.attend(self._normed(tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = three.permute(2, 0, 3, 1, 4)
        scores = query[:, :, :wanted] @ key.mT * query.shape[3] ** -0.5
        seen = (scores.softmax(dim=3) @ value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :wanted] + self.merge(seen)
        hidden = functional.gelu(self.widen(self._normed(tokens)))
        return torch.add(tokens, self.narrow(hidden))

    def _normed(self, tokens: Tensor) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[2:], eps=self.eps)


class _LowRank(nn.Module):
    """A fixed linear layer, plus `up @ down`."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, rank: int) -> None:
        super().__init__()
        self.register_buffer("weight", weight, persistent=False)
        self.register_buffer("bias", bias, persistent=False)
        self.down = nn.Parameter(weight.new_zeros(rank, weight.shape[1]))
        self.up = nn.Parameter(weight.new_zeros(weight.shape[0], rank))

    def forward(self, tokens: Tensor) -> Tensor:
        rows, down, up = (
            part.to(self.weight.dtype)
            for part in (tokens.flatten(0, 1), self.down, self.up)
        )
        fixed = functional.linear(rows, self.weight, self.bias)
        return torch.unflatten(fixed.addmm_(rows @ down.T, up.T), 0, tokens.shape[:2])


def _layer(base: Weights, name: str) -> Layer:
    return base[f"{name}.weight"].float(), base[f"{name}.bias"].float()


def blank_adapter(
    architecture: Architecture, weights: Arrays, base: Weights | None = None
) -> Adapter:
    """Build an adapter in the shapes of a model's `adapter.*`, without their values.

    By default, its base is this machine's copy of the backbone.
    """
    assert architecture.pretrained
    rank = len(weights[f"{ADAPTER}blocks.0.attend.down"])
    return Adapter(architecture.pretrained, base or _base_of(architecture), rank)


def adapter_of(architecture: Architecture, weights: Arrays) -> Adapter:
    """Build the adapter whose changes are among these weights."""
    adapter = blank_adapter(architecture, weights)
    state = adapter.state_dict()
    adapter.load_state_dict(
        {key: torch.tensor(weights[ADAPTER + key]) for key in state}
    )
    return adapter


def unchanged(architecture: Architecture, rank: int, rng: Rng) -> Arrays:
    """Draw the weights of an adapter that changes nothing yet."""
    assert architecture.pretrained
    adapter, weights = (
        Adapter(architecture.pretrained, _base_of(architecture), rank),
        {},
    )
    for key, value in adapter.state_dict(prefix=ADAPTER).items():
        spread = value.shape[1] ** -0.5 if key.endswith("down") else 0
        weights[key] = rng.normal(0, spread, value.shape).astype(np.float32)
    return weights


def tokens_in(outputs: Tensor, spec: Pretrained) -> Tensor:
    """Take (batch, tokens, width) from the frozen pass's (batch, outputs)."""
    return torch.unflatten(outputs[:, spec.width :], 1, (-1, spec.token)).float()


@lru_cache(maxsize=1)
def _base_of(architecture: Architecture) -> Weights:
    """Read the weights of the adapted blocks from this machine's checkpoint."""
    assert architecture.pretrained
    first, weights = architecture.pretrained.trunk, {}
    for path in hub.weight_files(hub.checked_folder(architecture)):
        with safetensors.safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                block = key.partition("encoder.layer.")[2].partition(".")[0]
                if int(block) >= first if block else "embeddings" not in key:
                    weights[key.removeprefix("dinov2.")] = file.get_tensor(key)
    return weights
