"""Terms that several methods add to their loss."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from fedrnc.learning.devices import upload
from fedrnc.learning.models import Classifier
from fedrnc.learning.training import Batch, Loss, plain_loss
from fedrnc.maths import Arrays, Rng
from fedrnc.maths.class_sums import ClassSums

STRETCH = 1.5  # of a rehearsed offset, since the trusted samples are the easy ones


def anchored(anchor: Arrays, strength: float | Arrays, device: str) -> Loss:
    """Cross-entropy plus half of strength x (weight - anchor)^2, over all weights.

    `anchor` holds an array for each parameter, in its shape. Rows of the head that the
    anchor does not have yet are free. `strength` is one number, or arrays in the
    anchor's shapes.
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


def imbalance(logits: Tensor, shares: Tensor | None = None) -> Tensor:
    """KL(shares || the batch's mean prediction). By default the shares are equal.

    `logits` is (batch, classes), `shares` is (classes,), and the result is a scalar.
    """
    mean = logits.log_softmax(dim=1).logsumexp(dim=0) - math.log(len(logits))
    shares = torch.full_like(mean, 1 / len(mean)) if shares is None else shares
    return (shares.xlogy(shares) - shares * mean).sum()


def entropy(logits: Tensor) -> Tensor:
    """The mean entropy of (batch, classes) predictions, as a scalar."""
    return cross_entropy(logits, logits.softmax(dim=1))


def rehearsal(
    known: ClassSums, weight: float, share: float, rng: Rng, device: str
) -> Loss:
    """Move a share of a batch's features to random classes, and teach the head those.

    Each takes along its offset from its prototype, so every site trains on every class.

    `known` holds sums of (classes, features) and counts of (classes,). A batch's labels
    must be (batch,), and its loss is a scalar.
    """
    classes = np.flatnonzero(known.counts)
    means = torch.tensor(known.means, device=device)
    present = torch.tensor(known.counts > 0, device=device)

    def loss(batch: Batch) -> Tensor:
        count = math.ceil(share * len(batch.labels))
        features, labels = batch.features[:count].detach(), batch.labels[:count]
        targets = upload(torch.from_numpy(rng.choice(classes, count)), labels.device)
        lengths = features.norm(dim=1, keepdim=True)  # prototypes are of unit features
        offsets = STRETCH * (features - lengths * means[labels])
        logits = batch.model.head(lengths * means[targets] + offsets)
        losses = cross_entropy(logits, targets, reduction="none")
        return weight * (losses * present[labels]).mean()

    return loss


def for_sigmoids(batch: Batch, bias: float) -> Batch:
    """Shift all logits alike, as if each class had begun with this bias.

    From zero, every class starts at 1/2. Pushing them all down kills many features.

    The logits stay (batch, classes), and the prior stays (classes,).
    """
    return replace(batch, logits=batch.logits + bias, prior=batch.prior + bias)


def sigmoid_loss(batch: Batch, targets: Tensor, scales: Tensor | None = None) -> Tensor:
    """The sum of binary cross-entropies against `targets`, (batch, classes).

    `scales` is (batch, 1) to weigh each sample, or (batch, classes). The result is a
    scalar.
    """
    return binary_cross_entropy_with_logits(
        batch.logits, targets, scales, reduction="sum"
    )


def hard_targets(batch: Batch) -> Tensor:
    """Turn the batch's labels, (batch,), into one-hot rows, (batch, classes)."""
    return one_hot(batch.labels, batch.logits.shape[1]).float()


@torch.no_grad()
def distilled_targets(batch: Batch, teacher: Classifier, old: Tensor) -> Tensor:
    """For sigmoid losses: the teacher's outputs on `old` classes, else the label.

    `old` is (old classes,) of class indices, and the result is (batch, classes).
    """
    targets = hard_targets(batch)
    logits = teacher.eval()(batch.inputs)[:, old] + batch.prior[old]
    targets[:, old] = logits.sigmoid()
    return targets


def divergences(logits: Tensor, teachers: Tensor, temperature: float = 2) -> Tensor:
    """Return KL(teacher || model), (batch,), of two (batch, classes) softened alike."""
    ours, theirs = ((part / temperature).log_softmax(1) for part in (logits, teachers))
    return (theirs.exp() * (theirs - ours)).sum(dim=1)
