"""GLFC's channel to its proxy server: a sample as a gradient, and back again."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn.functional import conv2d, cross_entropy

from fedrnc.base.seeding import generator
from fedrnc.learning.models import PIXEL_MEAN, PIXEL_STD, Classifier
from fedrnc.maths import Array, Rng
from fedrnc.settings.architecture import Architecture

CHANNELS, HIDDEN = 12, 16
PERTURBING_STEPS, PERTURBING_RATE, FEATURE_NOISE = 10, 0.01, 0.1
AT_ONCE = 64  # samples in one inversion


class Encoder:
    """A small sigmoid network that is never trained, and that all build alike.

    It has a convolution for images, or a dense layer for frozen features.
    """

    def __init__(self, architecture: Architecture, classes: int, seed: int) -> None:
        self.shape: tuple[int, ...] = (architecture.size, architecture.size, 3)
        first, width = (
            (CHANNELS, 3, 5, 5),
            CHANNELS * math.ceil(architecture.size / 2) ** 2,
        )
        if architecture.frozen and architecture.pretrained:
            self.shape = (architecture.pretrained.width,)
            first, width = (HIDDEN, *self.shape), HIDDEN  # type: ignore[assignment]
        rng = generator(seed, "encoder")
        self.weights = [
            torch.tensor(rng.normal(0, math.prod(shape[1:]) ** -0.5, shape)).float()
            for shape in (first, (classes, width))
        ] + [torch.zeros(classes)]
        self.size = sum(weight.numel() for weight in self.weights)

    def _loss(self, weights: list[Tensor], sample: Tensor, label: Tensor) -> Tensor:
        first, last, bias = weights
        if sample.ndim == 1:
            hidden = first @ sample
        else:
            hidden = conv2d(sample.permute(2, 0, 1), first, stride=2, padding=2)
        return cross_entropy(last @ hidden.sigmoid().flatten() + bias, label)

    def gradients(self, samples: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's gradient as a row. Pixels are between -1 and 1."""
        if len(samples) == 0:
            return torch.zeros(0, self.size)
        parts = vmap(grad(self._loss), (None, 0, 0))(self.weights, samples, labels)
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def invert(self, gradients: Array, steps: int) -> tuple[Array, Array]:
        """The inputs and labels that have these gradients."""
        # Only the true class's bias has a negative gradient.
        labels = gradients[:, -len(self.weights[-1]) :].argmin(axis=1)
        parts = np.array_split(np.arange(len(labels)), len(labels) // AT_ONCE + 1)
        found = torch.cat(
            [
                self._match(
                    torch.tensor(gradients[part]), torch.tensor(labels[part]), steps
                )
                for part in parts
            ]
        ).nan_to_num()
        if len(self.shape) > 1:
            found = (found * PIXEL_STD + PIXEL_MEAN).round().clamp(0, 255).byte()
        return found.numpy(), labels

    def _match(self, gradients: Tensor, labels: Tensor, steps: int) -> Tensor:
        guess = torch.zeros((len(labels), *self.shape), requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [guess],
            max_iter=steps,
            history_size=10,
            tolerance_change=1e-6,
            line_search_fn="strong_wolfe",
        )

        def mismatch() -> Tensor:
            distance = (self.gradients(guess, labels) - gradients).square().sum()
            guess.grad = torch.autograd.grad(distance, guess)[0].contiguous()
            return distance.detach()

        if len(labels):
            optimizer.step(mismatch)  # type: ignore[no-untyped-call]
        return guess.detach()


def perturbed(model: Classifier, inputs: Array, labels: Array, rng: Rng) -> Tensor:
    """Move samples so that their classes are recognised despite noisy features."""
    samples = torch.tensor(inputs, device=model.device).float()
    targets = torch.tensor(labels, device=model.device)
    mean, std = (0, 1) if model.architecture.frozen else (PIXEL_MEAN, PIXEL_STD)
    samples = ((samples - mean) / std).requires_grad_()
    model.eval()
    for _ in range(PERTURBING_STEPS if len(labels) else 0):
        features = model.features(samples * std + mean)
        noise = features.new_tensor(rng.standard_normal(features.shape, np.float32))
        noise *= FEATURE_NOISE * features.detach().std(correction=0)
        loss = cross_entropy(model.head(features + noise), targets, reduction="sum")
        [slope] = torch.autograd.grad(loss, samples)
        samples = (samples.detach() - PERTURBING_RATE * slope).requires_grad_()
    return samples.detach().cpu()
