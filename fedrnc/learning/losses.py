"""Terms that several methods add to their loss."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fedrnc.learning.models import Classifier
from fedrnc.learning.training import Batch, Loss, plain_loss
from fedrnc.maths import Arrays


def anchored(anchor: Arrays, strength: float | Arrays, device: str) -> Loss:
    """Cross-entropy plus half of strength x (weight - anchor)^2, over all weights.

    Rows of the head that the anchor does not have yet are free.
    """
    points = {key: torch.tensor(value, device=device) for key, value in anchor.items()}
    scales = {
        key: torch.tensor(
            strength[key] if isinstance(strength, dict) else strength, device=device
        )
        for key in points
    }

    def loss(batch: Batch) -> Tensor:
        total = plain_loss(batch)
        for key, weight in batch.model.named_parameters():
            shared = weight[: len(points[key])] if key.startswith("head.") else weight
            total = total + (scales[key] * (shared - points[key]).square()).sum() / 2
        return total

    return loss


def for_sigmoids(batch: Batch, bias: float) -> Batch:
    """Shift all logits alike, as if each class had begun with this bias.

    From zero, every class starts at 1/2. Pushing them all down kills many features.
    """
    return replace(batch, logits=batch.logits + bias, prior=batch.prior + bias)


def hard_targets(batch: Batch) -> Tensor:
    return one_hot(batch.labels, batch.logits.shape[1]).float()


@torch.no_grad()
def distilled_targets(batch: Batch, teacher: Classifier, old: Tensor) -> Tensor:
    """For sigmoid losses: the teacher's outputs on `old` classes, else the label."""
    targets = hard_targets(batch)
    targets[:, old] = (
        teacher.eval()(batch.inputs)[:, old] + batch.prior[old]
    ).sigmoid()
    return targets
