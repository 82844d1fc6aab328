"""Spare a process needless work on its memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np


@cache
def keep_freed_memory() -> None:
    """Have glibc keep up to 60 MB, or every layer's output is paged in anew.

    It sets its limits by the largest block that it has seen freed (`man mallopt`).
    """
    np.empty(30 * 2**20, np.uint8)


@contextmanager
def without_gc() -> Iterator[None]:
    """Pause garbage collection, for a large import.

    Its objects last, so searching them only costs time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause garbage collection, while many objects are made that form no cycle."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
