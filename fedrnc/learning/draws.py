"""Random tensors from a NumPy generator, which are the same on any device."""

import numpy as np
import torch
from torch import Tensor

from fedrnc.learning.devices import upload
from fedrnc.maths import Array, Rng


def normal(shape: tuple[int, ...], rng: Rng, device: torch.device) -> Tensor:
    """Draw standard normal values."""
    return upload(torch.from_numpy(rng.standard_normal(shape, np.float32)), device)


def among(values: Array | int, count: int, rng: Rng, device: torch.device) -> Tensor:
    """Draw `count` of the values, or of the integers below a number, with repeats."""
    return upload(torch.from_numpy(rng.choice(values, count)), device)
