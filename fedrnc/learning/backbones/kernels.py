"""A frozen transformer's linear layers and attention, through oneDNN on an x86 CPU.

PyTorch includes oneDNN, but sends float32 products and its fused attention to MKL,
which has half the speed or less on AMD's AVX-512. Other devices, and an export, get
PyTorch's usual functions.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

USUAL_ROWS = 257  # for which weights are laid out: the tokens of 224 pixels
MANY_TOKENS = 200  # with fewer, a call for each head costs more than it gains


class Dense(nn.Module):
    """A linear layer in the precision of its weights, and perhaps a GELU after it."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> None:
        super().__init__()
        self.gelu = gelu
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.weight.dtype)
        if _suits(rows):
            return _product(rows, self.weight, self.bias, self.gelu)
        product = functional.linear(rows, self.weight, self.bias)
        return functional.gelu(product) if self.gelu else product


def packed(network: nn.Module) -> nn.Module:
    """Lay the weights out for oneDNN once, after which they cannot move or export."""
    for layer in network.modules():
        if isinstance(layer, Dense) and _suits(layer.weight):
            layer.weight = _laid_out(layer.weight)
    return network


def attention(three: Tensor, wanted: int | None) -> Tensor:
    """Attend from the first `wanted` tokens, or all, with queries that are scaled.

    It turns (batch, tokens, 3, heads, width) into (batch, wanted, heads * width).
    """
    three = three.permute(2, 0, 3, 1, 4)
    if wanted or not _suits(three):
        seen = _fused(three, wanted)
    elif three.dtype == torch.bfloat16:
        seen = _in_halves(three)
    else:
        seen = _by_head(three) if three.shape[3] >= MANY_TOKENS else _fused(three, None)
    return seen.transpose(1, 2).flatten(2)


def _fused(three: Tensor, wanted: int | None) -> Tensor:
    query, key, value = three
    query = query[:, :, :wanted]
    return functional.scaled_dot_product_attention(query, key, value, scale=1.0)


def _in_halves(three: Tensor) -> Tensor:
    """Scores are rounded to bfloat16, so the keys are centred to keep them small.

    That takes the same from all of a query's scores, which the softmax ignores.
    """
    query, key, value = three.contiguous()
    return _softmax(query @ (key - key.mean(2, keepdim=True)).mT) @ value


def _by_head(three: Tensor) -> Tensor:
    heads = zip(*three.contiguous().flatten(1, 2), strict=True)
    seen = [_product(_softmax(_product(q, k)), v.T) for q, k, v in heads]
    return torch.stack(seen).view(three.shape[1:])


def _softmax(scores: Tensor) -> Tensor:
    return scores.to_mkldnn().softmax(-1).to_dense()


def _product(
    rows: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False
) -> Tensor:
    after = ("gelu", [], "none") if gelu else ("none", list[float](), "")
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, *after)
    return product


def _laid_out(weight: Tensor) -> Tensor:
    laid: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS)
    return laid


def _suits(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and tensor.is_cpu and works(tensor.dtype)


def on_x86() -> bool:
    """Whether this is an x86 CPU with AVX2 or more."""
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def works(dtype: torch.dtype) -> bool:
    """Try oneDNN's kernels against float32. Two of them are private to PyTorch."""
    draws = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    weight, rows = torch.from_numpy(draws / 3)
    exact = functional.gelu(functional.linear(rows, weight, weight[0])).softmax(-1)
    weight, rows = weight.to(dtype), rows.to(dtype)
    try:
        found = _softmax(_product(rows, _laid_out(weight), weight[0], gelu=True))
        return on_x86() and bool((found - exact).norm() < 0.05 * exact.norm())
    except (AttributeError, RuntimeError, TypeError):
        return False
