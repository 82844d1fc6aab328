"""Each sample's own gradient of the cross-entropy."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy, one_hot

from fedrnc.learning.models import Classifier, scaled
from fedrnc.maths import Array, Arrays

MAX_VALUES = 2**23  # gradient entries in memory at once, unless one sample has more


def fisher(model: Classifier, inputs: Array, labels: Array) -> Arrays:
    """The diagonal empirical Fisher information: the mean squared gradient."""
    sums = {key: torch.zeros_like(value) for key, value in model.named_parameters()}
    for errors, features, others in _squares(model, inputs, labels):
        sums["head.weight"] += errors.T @ features
        sums["head.bias"] += errors.sum(dim=0)
        for key, squares in others.items():
            sums[f"backbone.{key}"] += squares.sum(dim=0)
    return {key: (value / len(labels)).cpu().numpy() for key, value in sums.items()}


def gradient_norms(model: Classifier, inputs: Array, labels: Array) -> Array:
    """The length of each sample's gradient, over all weights."""
    norms = [
        errors.sum(dim=1) * (features.sum(dim=1) + 1)
        + sum(
            squares.reshape(len(errors), -1).sum(dim=1) for squares in others.values()
        )
        for errors, features, others in _squares(model, inputs, labels)
    ]
    return torch.cat(norms).sqrt().cpu().numpy()


@torch.no_grad()
def _squares(
    model: Classifier, inputs: Array, labels: Array
) -> Iterator[tuple[Tensor, Tensor, dict[str, Tensor]]]:
    """Yield the squares of the head's errors and features, and of backbone gradients.

    Each has a row for every sample.

    The head's gradient is the outer product of the first two, so it is never formed.
    """
    model.eval()
    weights: dict[str, Tensor] = dict(model.backbone.named_parameters())

    def loss(
        weights: dict[str, Tensor], image: Tensor, label: Tensor
    ) -> tuple[Tensor, Tensor]:
        feature = functional_call(model.backbone, weights, scaled(image[None]))[0]
        return cross_entropy(model.head(feature), label), feature

    size = max(1, MAX_VALUES // sum(weight.numel() for weight in model.parameters()))
    for start in range(0, len(labels), size):
        batch = torch.from_numpy(inputs[start : start + size]).to(model.device)
        targets = torch.from_numpy(labels[start : start + size]).to(model.device)
        gradients, features = {}, batch
        if weights:
            each = vmap(grad(loss, has_aux=True), (None, 0, 0))
            gradients, features = each(weights, batch, targets)
        logits = model.head(features)
        errors = logits.softmax(dim=1) - one_hot(targets, logits.shape[1])
        squares = {key: value.square() for key, value in gradients.items()}
        yield errors.square(), features.square(), squares
