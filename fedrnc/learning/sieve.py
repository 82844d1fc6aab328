"""The sieve and the loss of CORES² (Cheng et al., 2021), under a uniform prior.

`logits` are (batch, classes), and `labels` are (batch,).
"""

from torch import Tensor
from torch.nn.functional import cross_entropy


def passes(logits: Tensor, labels: Tensor) -> Tensor:
    """Mark with 1 each label whose loss is at most the mean over all labels.

    The result is (batch,).
    """
    losses = _bounded_losses(logits)
    return (losses.gather(1, labels[:, None])[:, 0] <= losses.mean(dim=1)).float()


def confident_loss(
    logits: Tensor, labels: Tensor, picked: Tensor, beta: float
) -> Tensor:
    """Cross-entropy less β times that of a random label, over the `picked` samples."""
    each = cross_entropy(logits, labels, reduction="none")
    each = each - beta * _bounded_losses(logits).mean(dim=1)
    return each @ picked / picked.sum().clamp(min=1)


def _bounded_losses(logits: Tensor) -> Tensor:
    """Return the cross-entropy of every label, with an upper bound.

    Unbounded, its reward would have no end.
    """
    return -(logits.softmax(dim=1) + 1e-8).log()
