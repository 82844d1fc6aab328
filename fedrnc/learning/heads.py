"""The heads that are not linear. maths/head.py says how their weights are laid out."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedrnc.learning.autoencoders import Stack, standard
from fedrnc.maths import Arrays
from fedrnc.maths.head import head_of

COSINE_SCALE = 8


class Head(nn.Module):
    """A head, from features, (batch, features), to logits, (batch, classes)."""

    bias: Tensor  # it is not trained

    def __init__(self, weights: Arrays) -> None:
        """Take the shapes of a model's head. The values are loaded later."""
        super().__init__()
        self.out_features = len(weights["head.bias"])
        self.register_buffer("bias", torch.empty(self.out_features))
        for key, value in head_of(weights).items():
            if key != "head.bias":
                blank = nn.Parameter(torch.empty(value.shape))
                self.register_parameter(key.removeprefix("head."), blank)


class Proxies(Head):
    """A head of cosines with each class's proxies, averaged by their own softmax."""

    proxies: Tensor  # (classes, proxies, features)

    def forward(self, features: Tensor) -> Tensor:
        unit, proxies = normalize(features, dim=1), normalize(self.proxies, dim=2)
        cosines = torch.einsum("bf,cpf->bcp", unit, proxies)
        merged = (cosines.softmax(dim=2) * cosines).sum(dim=2)
        # Zeros have no direction yet. Such a class is farthest, and has no gradient.
        placed = self.proxies.abs().sum(dim=(1, 2)) > 0
        return COSINE_SCALE * torch.where(placed, merged, -1.0) + self.bias


class Autoencoders(Head):
    """A head in which the class whose autoencoder has the lowest loss wins."""

    def forward(self, features: Tensor) -> Tensor:
        stack = Stack(dict(self.named_parameters()))
        return self.bias - stack.losses(standard(features)[None]).T


def head_for(weights: Arrays) -> Head:
    """The head that takes these weights, which are not a linear one's."""
    return Proxies(weights) if "head.proxies" in weights else Autoencoders(weights)
