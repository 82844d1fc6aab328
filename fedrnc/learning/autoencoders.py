"""Small variational autoencoders over features, many of which compute as one."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedrnc.learning.draws import normal
from fedrnc.maths import Arrays, Rng

KL_WEIGHT = 0.5


def standard(features: Tensor) -> Tensor:
    """Scale (..., features) so that each row's mean square is one."""
    return normalize(features, dim=-1) * math.sqrt(features.shape[-1])


@dataclass(frozen=True)
class Stack:
    """Several autoencoders of one shape, which compute as one.

    Each layer is (models, inputs + 1, outputs), with its bias in the last row.
    """

    layers: dict[str, Tensor]

    @classmethod
    def of(cls, arrays: Arrays, device: str) -> Self:
        """Make a stack with its own copy of these layers."""
        return cls({k: torch.tensor(v, device=device) for k, v in arrays.items()})

    def arrays(self) -> Arrays:
        return {k: v.detach().cpu().numpy() for k, v in self.layers.items()}

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Encode (models or 1, batch, features) as means and log variances."""
        codes = self._apply("code", self._apply("encoder", features).relu())
        means, logs = codes.chunk(2, dim=2)
        return means, logs.clamp(-8, 8)

    def decode(self, codes: Tensor) -> Tensor:
        """Decode (models, batch, code) to (models, batch, features)."""
        return self._apply("output", self._apply("decoder", codes).relu())

    def generate(self, count: int, rng: Rng) -> Tensor:
        """Generate (models, count, features), from codes drawn from the prior."""
        first = self.layers["decoder"]
        shape = len(first), count, first.shape[1] - 1
        return self.decode(normal(shape, rng, first.device))

    def losses(self, features: Tensor, rng: Rng | None = None) -> Tensor:
        """Return the error of rebuilding plus the weighted KL, (models, batch).

        Without `rng`, each code is its mean.
        """
        codes = means, logs = self.encode(features)
        noise = normal(means.shape, rng, means.device) if rng else 0
        errors = self.decode(means + (logs / 2).exp() * noise) - features
        prior = torch.zeros_like(means), torch.zeros_like(logs)
        return errors.square().sum(dim=2) + KL_WEIGHT * divergence(codes, prior)

    def take(self, models: Tensor) -> "Stack":
        """Make a stack of these of its models, (chosen,), which may repeat."""
        return Stack({k: v.index_select(0, models) for k, v in self.layers.items()})

    def _apply(self, name: str, inputs: Tensor) -> Tensor:
        weight, bias = self.layers[name].tensor_split([-1], dim=1)
        return inputs @ weight + bias


def divergence(ours: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> Tensor:
    """KL(ours || theirs) of diagonal Gaussians, each as means and log variances."""
    gap, logs = ours[0] - theirs[0], ours[1] - theirs[1]
    return (logs.exp() + gap.square() / theirs[1].exp() - 1 - logs).sum(dim=-1) / 2
