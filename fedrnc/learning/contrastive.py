"""Learning features without labels, from two views of each image (SimCLR)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, cross_entropy, grid_sample, normalize

from fedrnc.learning.devices import upload
from fedrnc.learning.training import Batch, Loss
from fedrnc.maths import Rng
from fedrnc.maths.head import NEVER

WARP = 0.25  # the most by which an entry of a view's affine map leaves the identity's
LIGHT = 0.4  # the most by which a channel's brightness is scaled up or down


def two_views(temperature: float, rng: Rng) -> Loss:
    """A loss that holds a batch's features near those of a distorted second view."""

    def loss(batch: Batch) -> Tensor:
        second = batch.model.features(distorted(batch.another_view(), rng))
        return contrast(batch.features, second, temperature)

    return loss


def contrast(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """The cross-entropy of picking each view's partner among all others, by cosine.

    Both are (batch, features). Features that are never negative all point one way, so
    they are centred first.
    """
    both = torch.cat([first, second])
    unit = normalize(both - both.mean(dim=0), dim=1)
    itself = torch.eye(len(both), dtype=torch.bool, device=both.device)
    logits = (unit @ unit.T / temperature).masked_fill(itself, NEVER)
    partners = torch.arange(len(both), device=both.device).roll(len(first))
    return cross_entropy(logits, partners)


def distorted(images: Tensor, rng: Rng) -> Tensor:
    """Warp and relight each of (batch, size, size, 3). Values stay from 0 to 255."""
    maps = np.eye(2, 3) + rng.uniform(-WARP, WARP, (len(images), 2, 3))
    gains = 1 + rng.uniform(-LIGHT, LIGHT, (len(images), 1, 1, 3))
    affine, gain = (
        upload(torch.from_numpy(a).float(), images.device) for a in (maps, gains)
    )
    pixels = images.permute(0, 3, 1, 2).float()
    grid = affine_grid(affine, [*pixels.shape], align_corners=False)
    # This repeats the border, a padding that MPS lacks before PyTorch 2.13.
    last = 1 - 1 / images.shape[1]  # the centre of the outermost pixel
    warped = grid_sample(pixels, grid.clamp(-last, last), align_corners=False)
    return (warped.permute(0, 2, 3, 1) * gain).clamp(0, 255).contiguous()
