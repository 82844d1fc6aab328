"""The generators that code draws from without naming one, as dropout does."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedrnc.learning.models import GLOBAL_GENERATOR
from fedrnc.maths import Rng


def seed_globals(rng: Rng) -> None:
    """Start PyTorch's, NumPy's and Python's own generators from this one."""
    seed = int(rng.integers(2**32))
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def seeded_alone(rng: Rng) -> Iterator[None]:
    """Seed them, and keep the other runs of this process away from them meanwhile."""
    with GLOBAL_GENERATOR:
        seed_globals(rng)
        yield
