"""Losses over samples of which only some have a label that is trusted."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedrnc.learning.losses import hard_targets, imbalance
from fedrnc.learning.training import Batch, Loss
from fedrnc.maths import Rng


def mix_matching(
    trust: Tensor,
    known: Tensor,
    rng: Rng,
    mixup: float,
    peer: Tensor | None = None,
    **weights: float,
) -> Loss:
    """Make a `mix_match` loss from `trust` and `peer` by ledger row, and MixUp's α.

    The mean prediction is held even among the `known` classes, a mask of (classes,).
    """
    shares = known / known.sum().clamp(min=1)

    def loss(batch: Batch) -> Tensor:
        blend = rng.beta(mixup, mixup) if mixup else 1
        return mix_match(
            batch,
            trust[batch.rows],
            shares,
            blend=max(blend, 1 - blend),
            peer=None if peer is None else peer[batch.rows],
            **weights,
        )

    return loss


def mix_match(
    batch: Batch,
    trust: Tensor,
    shares: Tensor,
    *,
    temperature: float,
    blend: float,
    unlabelled_weight: float,
    peer: Tensor | None = None,
) -> Tensor:
    """MixMatch as DivideMix has it: refine or guess targets, sharpen them, and mix.

    `trust`, (batch,), is each label's part in its target, and 0 for a sample without
    one. The mean prediction is held near `shares`, (classes,). Each sample is blended
    with its neighbour, and keeps the part `blend`. A `peer`'s probabilities,
    (batch, classes), make half of the guess for a sample without a label.
    """
    with torch.no_grad():
        views = batch.logits - batch.prior, batch.model(batch.another_view())
        guess = (views[0].softmax(dim=1) + views[1].softmax(dim=1)) / 2
        if peer is not None:
            guess = torch.where(trust[:, None] > 0, guess, (guess + peer) / 2)
        targets = sharpened(
            guess.lerp(hard_targets(batch), trust[:, None]), temperature
        )
    inputs, targets = (
        part.roll(1, 0).lerp(part, blend) for part in (batch.inputs.float(), targets)
    )
    logits = batch.model(inputs) + batch.prior
    labelled = cross_entropy(logits, targets, reduction="none")
    unlabelled = (logits.softmax(dim=1) - targets).square().mean(dim=1)
    return (
        mean_where(labelled, trust > 0)
        + unlabelled_weight * mean_where(unlabelled, trust == 0)
        + imbalance(logits, shares)
    )


def pseudo_labelled(
    batch: Batch, trusted: Tensor, confidence: float, weight: float
) -> Tensor:
    """Cross-entropy on the `trusted` labels, (batch,), and on sure guesses elsewhere.

    A guess comes from a second view of the sample.
    """
    with torch.no_grad():
        sureness, guess = batch.model(batch.another_view()).softmax(dim=1).max(dim=1)
    labels = torch.where(trusted, batch.labels, guess)
    weights = torch.where(trusted, 1.0, weight * (sureness >= confidence))
    return (weights * cross_entropy(batch.logits, labels, reduction="none")).mean()


def sharpened(shares: Tensor, temperature: float) -> Tensor:
    """Raise (batch, classes) of probabilities to 1 / temperature, and rescale them."""
    return (shares.log() / temperature).softmax(dim=1)


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of some of (batch,), or 0 of none, without a wait for the device."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
