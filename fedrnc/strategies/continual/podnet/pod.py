"""PODNet's losses: pooled outputs of every stage, and NCA with a margin."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fedrnc.learning.heads import COSINE_SCALE
from fedrnc.learning.losses import hard_targets
from fedrnc.learning.models import Classifier
from fedrnc.learning.training import Batch
from fedrnc.maths.head import NEVER


def nca(batch: Batch, margin: float) -> Tensor:
    """The mean hinge on how far the other classes are from trailing by the margin."""
    own = hard_targets(batch)
    ours = (batch.logits * own).sum(dim=1) - COSINE_SCALE * margin
    others = (batch.logits + NEVER * own).logsumexp(dim=1)
    return (others - ours).relu().mean()


@contextmanager
def stage_maps(model: Classifier) -> Iterator[dict[nn.Module, Tensor]]:
    """Yield a dictionary that holds each stage's maps from the model's latest pass.

    A stage is a ResNet's group of blocks, or a convolution with its activation.
    """
    maps: dict[nn.Module, Tensor] = {}

    def keep(stage: nn.Module, inputs: object, output: Tensor) -> None:
        if output.ndim == 4:
            maps[stage] = output

    plain = isinstance(model.backbone, nn.Sequential)
    with ExitStack() as hooks:
        for layer in model.backbone.children():
            if isinstance(layer, nn.ReLU if plain else nn.Sequential):
                hooks.enter_context(layer.register_forward_hook(keep))
        yield maps


def spatial_distance(ours: list[Tensor], theirs: list[Tensor]) -> Tensor:
    """Return the distance between pooled maps, averaged over samples and stages.

    Each stage's maps are (batch, channels, rows, columns).
    """
    pairs = zip(ours, theirs, strict=True)
    return torch.stack([(pooled(a) - pooled(b)).norm(dim=1) for a, b in pairs]).mean()


def pooled(maps: Tensor) -> Tensor:
    """Sum the squared maps along each side, and join the sums into unit vectors."""
    squares = maps.float().square()
    sums = [squares.sum(dim=side).flatten(1) for side in (2, 3)]
    return normalize(torch.cat(sums, dim=1), dim=1)


def flat_distance(ours: Tensor, theirs: Tensor) -> Tensor:
    """One less the mean cosine of two (batch, features)."""
    return 1 - torch.cosine_similarity(ours, theirs).mean()
