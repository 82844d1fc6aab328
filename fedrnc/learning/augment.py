"""Augmentation of a whole batch at once."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fedrnc.maths import Rng


def random_views(count: int, size: int, shift: int, flip: bool, rng: Rng) -> Tensor:
    """Draw each image's source row and column of every pixel: (count, 2, size).

    Shifts repeat the image's edge. Flips are left to right.
    """
    offsets = torch.from_numpy(rng.integers(-shift, shift + 1, (count, 2, 1)))
    views = (torch.arange(size) + offsets).clamp(0, size - 1)
    if flip:
        mirrored = torch.from_numpy(rng.random(count) < 0.5)
        views[mirrored, 1] = views[mirrored, 1].flip(1)
    return views


def take_views(images: Tensor, rows: Tensor, views: Tensor) -> Tensor:
    """The batch `images[rows]`, each image seen through its view."""
    _, size, _, channels = images.shape
    lines = rows[:, None] * size + views[:, 0]
    pixels = lines[:, :, None] * size + views[:, 1, None, :]
    batch = images.reshape(-1, channels).index_select(0, pixels.flatten())
    return batch.view(len(rows), size, size, channels)


def mixed(
    inputs: Tensor, labels: Tensor, classes: int, share: float
) -> tuple[Tensor, Tensor]:
    """Apply MixUp (Zhang et al., 2018) to a batch.

    A batch is shuffled, so neighbours make the pairs.
    """
    inputs, targets = inputs.float(), one_hot(labels, classes).float()
    blend, soft = (part.roll(1, 0).lerp(part, share) for part in (inputs, targets))
    return blend, soft
