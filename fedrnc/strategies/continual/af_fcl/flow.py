"""A normalising flow over features, conditioned on the class."""

import math

import torch
from torch import Tensor, nn

from fedrnc.learning.draws import normal
from fedrnc.maths import Arrays, Rng

COUPLINGS = 4


class Coupling(nn.Module):
    """A layer in which half of a vector, and its class, scale and shift the other."""

    def __init__(self, kept: int, moved: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(kept, hidden), nn.Linear(hidden, 2 * moved)
        self.by_class = nn.Parameter(torch.randn(classes, hidden))
        for weight in self.outer.parameters():  # so it begins as the identity
            nn.init.zeros_(weight)

    def forward(self, kept: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logs of the scales, and the shifts: each (batch, moved)."""
        hidden = self.inner(kept) + self.by_class.index_select(0, labels)
        logs, shifts = self.outer(hidden.relu()).chunk(2, dim=1)
        return logs.tanh(), shifts


class Flow(nn.Module):
    """Maps each class's features, (batch, features), to a standard normal, and back."""

    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.features = features
        halves = features // 2, features - features // 2
        self.couplings = nn.ModuleList(
            Coupling(halves[i % 2], halves[1 - i % 2], hidden, classes)
            for i in range(COUPLINGS)
        )

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The latent vectors, and the log of the map's determinant, (batch,)."""
        kept, moved = features.tensor_split([self.features // 2], dim=1)
        stretch = features.new_zeros(len(features))
        for coupling in self.couplings:
            logs, shifts = coupling(kept, labels)
            kept, moved = (moved - shifts) * logs.exp(), kept
            stretch = stretch + logs.sum(dim=1)
        return torch.cat([kept, moved], dim=1), stretch

    def inverse(self, latents: Tensor, labels: Tensor) -> Tensor:
        """The features that have these latent vectors."""
        moved, kept = latents.tensor_split([self.features // 2], dim=1)
        for coupling in reversed(self.couplings):
            logs, shifts = coupling(kept, labels)
            moved, kept = kept, moved / logs.exp() + shifts
        return torch.cat([moved, kept], dim=1)

    def losses(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the negative log density, (batch,), over the number of features."""
        latents, stretch = self(features, labels)
        return -log_density(latents) - stretch / self.features  # type: ignore[no-any-return]

    @torch.no_grad()
    def generate(self, labels: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
        """A feature for each of `labels`, (batch,), and its latent vector."""
        latents = normal((len(labels), self.features), rng, labels.device)
        return self.inverse(latents, labels), latents


def load_flow(weights: Arrays, device: str) -> Flow:
    """Build a flow with its own copy of these weights."""
    classes, hidden = weights["couplings.0.by_class"].shape
    features = sum(weights[f"couplings.{i}.inner.weight"].shape[1] for i in (0, 1))
    with torch.device("meta"):
        flow = Flow(features, hidden, classes)
    flow.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, assign=True)
    return flow.to(device)


def log_density(offsets: Tensor, variances: Tensor | None = None) -> Tensor:
    """Return a diagonal Gaussian's log density per dimension, (batch,).

    By default it is the standard Gaussian.
    """
    variances = torch.ones_like(offsets) if variances is None else variances
    terms = offsets.square() / variances + (2 * math.pi * variances).log()
    return -terms.mean(dim=1) / 2
