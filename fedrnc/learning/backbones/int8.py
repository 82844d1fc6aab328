"""Linear layers that multiply in 8-bit integers, on an x86 CPU.

An image's result depends on no other image of its batch, and nothing is calibrated.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

STEPS = 30  # in one standard deviation of a normalised input, so it is cut at 4.3


class Linear(nn.Module):
    """An int8 linear layer that gives each row of its input a scale of its own."""

    def __init__(self, weight: Tensor, bias: Tensor, gelu: bool = False) -> None:
        super().__init__()
        self.bias, self.gelu = bias, gelu
        # A CPU without VNNI adds each two neighbouring products in 16 bits.
        pairs = weight[:, ::2] + weight[:, 1::2]
        largest = torch.cat([weight, pairs], dim=1).abs().amax(1)
        self.scales = largest.clamp(min=1e-20) / 127
        whole = (weight / self.scales[:, None]).round()
        self.sums = whole.sum(1) * self.scales
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)

    def forward(self, rows: Tensor) -> Tensor:
        low = rows.amin(-1, keepdim=True)
        step = ((rows.amax(-1, keepdim=True) - low) / 255).clamp(min=1e-20)
        product = self._times((rows - (low - step / 2)).div_(step), 1.0, 0, None)
        return self._ended(product.mul_(step).addcmul_(low, self.sums).add_(self.bias))

    def _ended(self, product: Tensor) -> Tensor:
        return nn.functional.gelu(product) if self.gelu else product

    def _times(
        self, levels: Tensor, step: float, zero: int, bias: Tensor | None
    ) -> Tensor:
        """Multiply quantised rows by the weights.

        `levels` lie from 0 to under 256, and are rounded down.
        """
        inputs = levels.to(torch.int16).to(torch.uint8), step, zero
        weights = self.packed, self.scales, self.zeros
        plain = 1.0, 0, torch.float32, "none", list[float](), ""
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            *inputs, *weights, bias, *plain
        )
        return product


class NormalisedLinear(Linear):
    """An int8 linear layer whose input rows share one scale.

    They must have unit variance and no outliers.
    """

    def forward(self, rows: Tensor) -> Tensor:
        levels = (rows * STEPS).add_(128.5).clamp_(0, 255)
        return self._ended(self._times(levels, 1 / STEPS, 128, self.bias))


@cache
def works() -> bool:
    """Try both layers against float32. Their kernels are private to PyTorch."""
    draws = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    weight, rows = torch.from_numpy(draws)
    exact = nn.functional.linear(rows, weight, weight[0])
    try:
        found = [kind(weight, weight[0])(rows) for kind in (Linear, NormalisedLinear)]
        return all((one - exact).norm() < 0.05 * exact.norm() for one in found)
    except (AttributeError, RuntimeError, TypeError):
        return False


def rotation(width: int) -> Tensor:
    """A fixed orthogonal matrix, which spreads a large channel over all of them.

    It keeps a row's mean and variance, so it commutes with a plain layer norm. The
    idea is that of QuaRot (Ashkboos et al., 2024).
    """
    draws = np.random.default_rng(0).standard_normal((2, width, width))
    draws[:, :, 0] = 1
    one, other = np.linalg.qr(draws)[0]
    return torch.tensor(one @ other.T, dtype=torch.float32)
