"""Local training and inference. Inputs are uint8 images, or frozen features."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedrnc.learning.augment import mixed, random_views, take_views
from fedrnc.learning.devices import has_bfloat16, upload
from fedrnc.learning.models import Classifier
from fedrnc.learning.sgd import SGD
from fedrnc.maths import Array, Rng
from fedrnc.settings.sections import Train

INFERENCE_BATCH, ADAPTED_BATCH = 128, 8


class Optimizer(Protocol):
    """An optimizer: ours, or any of `torch.optim`."""

    def zero_grad(self) -> None: ...

    def step(self) -> object: ...


@dataclass(frozen=True)
class Batch:
    """What a loss sees in one step."""

    model: Classifier
    inputs: Tensor  # augmented
    labels: Tensor
    logits: Tensor  # the model's outputs plus `prior`
    prior: Tensor  # by class: zeros, unless `train.logit-adjust` is on
    features: Tensor  # what the head saw
    rows: Tensor = field(default_factory=lambda: torch.zeros(0).long())  # the ledger's
    view: Callable[[], Tensor] | None = None

    def another_view(self) -> Tensor:
        """The same samples, augmented anew and not mixed. Features have one view."""
        return self.view() if self.view else self.inputs

    @classmethod
    def of(
        cls, model: Classifier, inputs: Tensor, labels: Tensor, prior: Tensor
    ) -> Self:
        """Pass a batch through the model.

        `inputs` is uint8 (batch, size, size, 3), or frozen (batch, features). `labels`
        is (batch,), or (batch, classes) of probabilities. `prior` is (classes,). The
        resulting `logits` are (batch, classes), and `features` (batch, features).
        """
        features = model.features(inputs)
        return cls(model, inputs, labels, model.head(features) + prior, prior, features)


Loss = Callable[[Batch], Tensor]


def plain_loss(batch: Batch) -> Tensor:
    """Return the batch's mean cross-entropy, as a scalar."""
    return cross_entropy(batch.logits, batch.labels)


def summed(first: Loss, second: Loss) -> Loss:
    """Make a loss that adds up the scalars of two others."""
    return lambda batch: first(batch) + second(batch)


def fit(
    model: Classifier,
    inputs: Array,
    labels: Array,
    train: Train,
    rng: Rng,
    loss: Loss = plain_loss,
    mixup: float = 0,
    optimizer: Optimizer | None = None,
    rows: Array | None = None,
) -> float | None:
    """Train in place, by default by SGD. Returns the mean loss, if there are samples.

    `inputs` is uint8 (samples, size, size, 3), or frozen (samples, features). `labels`
    is (samples,). Without `mixup` and `train.logit-adjust`, it may also be
    (samples, classes) of probabilities. `rows`, (samples,), are what a batch calls its
    samples: by default, their places.

    The samples go to the device once, and no step waits for a value from there. With
    `mixup`, its alpha, a batch's labels are rows of probabilities.
    """
    if len(inputs) == 0:
        return None
    samples = torch.from_numpy(inputs).to(model.device)
    targets = torch.from_numpy(labels).to(model.device)
    names = torch.tensor(np.arange(len(inputs)) if rows is None else rows)
    names = upload(names, model.device)
    optimizer, classes = optimizer or SGD(model, train), model.head.out_features
    prior = prior_of(targets, classes, train)
    values = []
    start_training(model, train, rng)
    for _ in range(train.epochs):
        for places, seen in batches(samples, train, rng):
            pair = seen, targets[places]
            if mixup:
                pair = mixed(*pair, classes, rng.beta(mixup, mixup))
            view = partial(augmented, samples, places, train, rng)
            batch = replace(
                Batch.of(model, *pair, prior), rows=names[places], view=view
            )
            values.append(descend(optimizer, loss(batch)))
    return mean_of(values)


def descend(optimizer: Optimizer, loss: Tensor) -> Tensor:
    """Take one step down a scalar loss, and return its value."""
    optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    return loss.detach()


def augmented(samples: Tensor, places: Tensor, train: Train, rng: Rng) -> Tensor:
    """`samples[places]`, each image through a new view. Features stay as they are."""
    if samples.ndim == 2:
        return samples[places]
    views = random_views(len(places), samples.shape[1], train.shift, train.flip, rng)
    return take_views(samples, places, upload(views, samples.device))


def start_training(model: Classifier, train: Train, rng: Rng) -> Classifier:
    """Put a model in training mode, at the precision that `train` asks for.

    For a pretrained backbone that is trained on, it also seeds PyTorch from `rng`.
    """
    if model.architecture.tuned:  # it may have dropout
        torch.manual_seed(int(rng.integers(2**63)))
    model.mixed_precision = train.mixed_precision and has_bfloat16(model.device)
    return model.train()


def mean_of(losses: list[Tensor]) -> float:
    """Average scalar losses, with a single wait for their device."""
    return float(torch.stack(losses).mean())


def batches(samples: Tensor, train: Train, rng: Rng) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a shuffled epoch's batches: their samples' places, and those augmented.

    `samples` is (samples, size, size, 3), or (samples, features), which is not
    augmented. Each item is (batch,) with (batch, size, size, 3) or (batch, features).
    """
    count, size = samples.shape[:2]
    order = upload(torch.from_numpy(rng.permutation(count)), samples.device)
    # Batches of nearly equal size: a last one of one image would be a noisy step.
    parts = order.tensor_split(math.ceil(count / train.batch_size))
    if samples.ndim == 2:  # features
        return ((rows, samples[rows]) for rows in parts)
    views = upload(
        random_views(count, size, train.shift, train.flip, rng), samples.device
    )
    return ((rows, take_views(samples, rows, views[rows])) for rows in parts)


def prior_of(labels: Tensor, classes: int, train: Train) -> Tensor:
    """Return what training adds to the logits, (classes,), for `labels` (samples,).

    It is zero unless `train.logit-adjust` is on.
    """
    if train.logit_adjust:
        return log_counts(labels, classes)
    return torch.zeros(classes, device=labels.device)


def log_counts(labels: Tensor, classes: int) -> Tensor:
    """Logit adjustment (Menon et al., 2021), by a site's own class counts.

    One is added to each, or a site with a single class would have nothing to learn.
    The largest is made zero, which matters to sigmoid losses alone.

    `labels` is (samples,), and the result is (classes,).
    """
    logs = torch.bincount(labels, minlength=classes).float().log1p()
    return logs - logs.max()


def features(model: Classifier, inputs: Array) -> Array:
    """Eq. 3: the backbone's output for each image, (samples, features).

    `inputs` is uint8 (samples, size, size, 3), or frozen (samples, features).
    """
    return _infer(model, model.features, inputs).numpy()


def logits(model: Classifier, inputs: Array) -> Array:
    """Return the model's outputs in evaluation mode, (samples, classes).

    `inputs` is uint8 (samples, size, size, 3), or frozen (samples, features).
    """
    return _infer(model, model, inputs).numpy()


def losses(model: Classifier, inputs: Array, labels: Array) -> Array:
    """Eq. 2: each sample's cross-entropy, (samples,), for `labels` (samples,).

    `inputs` is uint8 (samples, size, size, 3), or frozen (samples, features).
    """
    outputs = _infer(model, model, inputs)
    return cross_entropy(outputs, torch.from_numpy(labels), reduction="none").numpy()


@torch.no_grad()
def _infer(
    model: Classifier, layers: Callable[[Tensor], Tensor], inputs: Array
) -> Tensor:
    model.eval()
    count = len(inputs)
    if count == 0:  # some pretrained networks fail on an empty batch
        inputs = np.zeros((1, *inputs.shape[1:]), inputs.dtype)
    size = ADAPTED_BATCH if model.adapter else INFERENCE_BATCH
    parts = torch.split(torch.from_numpy(inputs), size)
    outputs = [layers(upload(part, model.device)) for part in parts]
    return torch.cat(outputs)[:count].cpu()
