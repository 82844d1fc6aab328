"""The generators that code draws from without naming one, as dropout does."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch

from fedrnc.learning.models import GLOBAL_GENERATOR
from fedrnc.maths import Rng

Built = TypeVar("Built")


def seed_globals(rng: Rng) -> None:
    """Start PyTorch's, NumPy's and Python's own generators from this one."""
    seed = int(rng.integers(2**32))
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        torch.manual_seed(seed)
    else:  # the other call records a traceback for each kind of absent device
        torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def seeded_alone(rng: Rng) -> Iterator[None]:
    """Seed the global generators, and keep this process's other runs off them."""
    with GLOBAL_GENERATOR:
        seed_globals(rng)
        yield


def built(build: Callable[[], Built], rng: Rng) -> Built:
    """Make a network whose random weights depend on this generator alone."""
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        return build()


def use_threads(count: int) -> None:
    """Set the number of PyTorch's threads.

    Results repeat only with the same number of threads.
    """
    torch.set_num_threads(count)
