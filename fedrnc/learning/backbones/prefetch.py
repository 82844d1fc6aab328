"""Compute features while a site's files are still being decoded."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from fedrnc.maths import Array
from fedrnc.settings.architecture import Architecture

FEWEST = 32  # new images, for which it is worth importing PyTorch early


@contextmanager
def prefetching(
    architecture: Architecture, device: str
) -> Iterator[Callable[[list[Array]], None]]:
    """Yield a function that takes new images, and never waits for the backbone.

    What the backbone is too busy for is computed when a task needs it. That is also
    when any failure shows.
    """
    running: list[Future[Array]] = []
    offered = 0

    def compute(images: list[Array]) -> Array:
        from fedrnc.learning.backbones.feature_cache import inputs_for
        from fedrnc.learning.devices import choose_device

        return inputs_for(architecture, np.stack(images), choose_device(device))

    def offer(images: list[Array]) -> None:
        nonlocal offered
        if (offered := offered + len(images)) < FEWEST:
            return
        running[:] = [one for one in running if not one.done()]
        if images and len(running) < 2:  # the second keeps it busy between offers
            running.append(pool.submit(compute, images))

    pool = ThreadPoolExecutor(1)
    try:
        yield offer
    finally:
        pool.shutdown(cancel_futures=True)
