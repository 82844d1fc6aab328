"""A frozen transformer's linear layers and attention, through oneDNN on an x86 CPU.

PyTorch includes oneDNN, but sends float32 products and its fused attention to MKL,
which has half the speed or less on AMD's AVX-512. Other devices, and an export, get
PyTorch's usual functions.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

USUAL_ROWS = 257  # for which weights are laid out: the tokens of 224 pixels
MANY_TOKENS = 200  # with fewer, a call for each head costs more than it gains
LARGEST = 2.0**110  # of a sum of weights, so that their product with values is finite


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


def query_scale(width: int) -> float:
    """What `attention` needs the queries multiplied by, for heads of this width."""
    return 1 / (math.sqrt(width) * math.log(2))


def attention(three: Tensor, wanted: int | None) -> Tensor:
    """Attend from the first `wanted` tokens, or from all.

    It turns (batch, tokens, 3, heads, width) into (batch, wanted, heads * width).
    """
    halves = three.dtype == torch.bfloat16
    if wanted or not _suits(three) or not (halves or _pays_by_head(three.shape[1])):
        query, key, value = three.permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(
            query[:, :, :wanted], key, value, scale=math.log(2)
        )
        return seen.transpose(1, 2).flatten(2)
    seen = torch.empty_like(three[:, :, 0])
    for image, out in zip(three, seen.transpose(1, 2), strict=True):
        heads = image.permute(1, 2, 0, 3).contiguous()
        heads[1].sub_(heads[1, :, ::8].mean(1, keepdim=True))
        if halves:  # whose batched product PyTorch leaves to oneDNN
            _attend(heads, lambda rows, others: rows @ others.mT, out)
        else:
            for head, part in zip(heads.unbind(1), out, strict=True):
                _attend(head, _product, part)
    return seen.flatten(2)


def _pays_by_head(tokens: int) -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and tokens >= MANY_TOKENS and torch.get_num_threads() == 1


def _attend(
    three: Tensor, dots: Callable[[Tensor, Tensor], Tensor], out: Tensor
) -> None:
    """Attend with a softmax in base 2, over keys that are centred on some of them.

    Centring leaves the result as it is, and puts each query's scores around 0. So they
    lose little in bfloat16, cannot all underflow, and seldom need the usual shift.
    """
    query, key, value = three
    weights = dots(query, key).exp2_()
    totals = weights.sum(-1, keepdim=True)
    if totals.max() > LARGEST:
        scores = dots(query, key)
        weights = scores.sub_(scores.amax(-1, keepdim=True)).exp2_()
        totals = weights.sum(-1, keepdim=True)
    torch.div(dots(weights, value.mT), totals, out=out)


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
    """Try oneDNN's kernels against float32. They are private to PyTorch."""
    draws = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    weight, rows = torch.from_numpy(draws / 3)
    exact = functional.gelu(functional.linear(rows, weight, weight[0]))
    weight, rows = weight.to(dtype), rows.to(dtype)
    try:
        found = _product(rows, _laid_out(weight), weight[0], gelu=True)
        return on_x86() and bool((found - exact).norm() < 0.05 * exact.norm())
    except (AttributeError, RuntimeError, TypeError):
        return False
