"""Local training and inference."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedrnc.learning.augment import random_views, take_views
from fedrnc.learning.models import Classifier
from fedrnc.maths import Array, Rng
from fedrnc.settings import Train

INFERENCE_BATCH = 128


def fit(
    model: Classifier, images: Array, labels: Array, train: Train, rng: Rng
) -> float | None:
    """Train in place by SGD. Returns the mean loss, or None without samples."""
    count, size = images.shape[:2]
    if count == 0:
        return None
    device = model.head.weight.device
    pixels = torch.from_numpy(images).to(device)
    targets = torch.from_numpy(labels).to(device)
    optimizer = torch.optim.SGD(
        model.parameters(),
        lr=train.lr,
        momentum=train.momentum,
        weight_decay=train.weight_decay,
        fused=True,
    )
    prior = log_counts(targets, model.head.out_features) if train.logit_adjust else None
    # Batches of nearly equal size: a last one of one image would be a noisy step.
    batches = math.ceil(count / train.batch_size)
    total = torch.zeros((), device=device)
    model.train()
    for _ in range(train.epochs):
        order = torch.from_numpy(rng.permutation(count)).to(device)
        views = random_views(count, size, train.shift, train.flip, rng).to(device)
        for rows in order.tensor_split(batches):
            logits = model(take_views(pixels, rows, views[rows]))
            loss = cross_entropy(
                logits if prior is None else logits + prior, targets[rows]
            )
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            total += loss.detach()
    return float(total / (train.epochs * batches))


def log_counts(labels: Tensor, classes: int) -> Tensor:
    """Logit adjustment (Menon et al., 2021), by a site's own class counts.

    One is added to each, or a site with a single class would have nothing to learn.
    """
    return torch.bincount(labels, minlength=classes).float().log1p()


def features(model: Classifier, images: Array) -> Array:
    """Eq. 3: the backbone's output for each image."""
    return _infer(model, model.features, images).numpy()


def logits(model: Classifier, images: Array) -> Array:
    return _infer(model, model, images).numpy()


def losses(model: Classifier, images: Array, labels: Array) -> Array:
    """Eq. 2: each sample's cross-entropy."""
    outputs = _infer(model, model, images)
    return cross_entropy(outputs, torch.from_numpy(labels), reduction="none").numpy()


@torch.no_grad()
def _infer(
    model: Classifier, part: Callable[[Tensor], Tensor], images: Array
) -> Tensor:
    model.eval()
    device = model.head.weight.device
    batches = torch.split(torch.from_numpy(images), INFERENCE_BATCH)
    return torch.cat([part(batch.to(device)) for batch in batches]).cpu()
