"""Fused SGD with momentum."""

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from fedrnc.settings.sections import Train


class SGD:
    """`torch.optim.SGD`, through the function behind it.

    The class imports PyTorch's compiler, which costs each process over half a second
    and 140 MB, and it is slower on a head. benchmarks/optimizers.py times both.
    """

    def __init__(self, model: nn.Module, train: Train) -> None:
        self.weights, self.train = [*model.parameters()], train
        self.momenta: dict[Tensor, Tensor | None] = {}

    def differentiate(self, loss: Tensor) -> None:
        """Replace the weights' gradients with those of this loss."""
        self.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights that have a gradient, and their momenta."""
        slopes: dict[Tensor, Tensor] = {
            weight: weight.grad for weight in self.weights if weight.grad is not None
        }
        momenta = [self.momenta.get(weight) for weight in slopes]
        sgd(
            [*slopes],
            [*slopes.values()],
            momenta,
            fused=True,
            lr=self.train.lr,
            momentum=self.train.momentum,
            weight_decay=self.train.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
        self.momenta.update(zip(slopes, momenta, strict=True))
