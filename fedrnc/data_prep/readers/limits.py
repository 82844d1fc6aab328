"""What an image may cost: each alone, and all that threads decode at the same time."""

import importlib.util
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_PIXELS = 150_000_000
MAX_BYTES = 600_000_000  # of one image's samples
SHARED_BYTES = 300_000_000  # an image that needs more memory is decoded alone

_reserved: dict[int, int] = {}  # by thread
_freed = threading.Condition()
_most = math.inf  # that this process may reserve for one image


class UnreadableImageError(Exception):
    """A file cannot be read as an image. The message says what is wrong with it."""


def check_size(pixels: int, bytes_each: int = 1) -> None:
    """Refuse an image by what its header says, before any memory is spent on it."""
    if pixels > MAX_PIXELS:
        raise UnreadableImageError(f"it has more than {MAX_PIXELS:,} pixels")
    if pixels * bytes_each > MAX_BYTES:
        raise UnreadableImageError(f"it takes over {MAX_BYTES // 10**6} MB decoded")


def reserve(pixels: int, bytes_each: int) -> None:
    """Check an image's size, and wait until other threads leave memory for it.

    The memory is held until the end of `decoding`. It covers the samples, a copy of
    them, and the picture as Pillow holds it.
    """
    check_size(pixels, bytes_each)
    wanted = pixels * (2 * bytes_each + 4)
    if wanted > _most:
        raise UnreadableImageError("it needs more than this process's share of memory")
    with _freed:
        if _reserved.get(threading.get_ident(), 0) >= wanted:
            return
        _release()
        _freed.wait_for(
            lambda: not _reserved or sum(_reserved.values()) + wanted <= SHARED_BYTES
        )
        _reserved[threading.get_ident()] = wanted


@contextmanager
def decoding() -> Iterator[None]:
    """Give back, at the end, what this thread has reserved."""
    try:
        yield
    finally:
        _release()


@contextmanager
def as_one_of(processes: int) -> Iterator[None]:
    """Refuse images beyond an even share of SHARED_BYTES, since no lock spans these."""
    global _most
    _most = SHARED_BYTES / processes
    try:
        yield
    finally:
        _most = math.inf


def need(package: str, kind: str) -> None:
    """Say what to install, if a package of the extra `formats` is missing."""
    if importlib.util.find_spec(package) is None:
        raise UnreadableImageError(
            f"{kind} files need the extra `formats`; install it with "
            "pip install pillow-heif pydicom"
        )


def _release() -> None:
    with _freed:
        if _reserved.pop(threading.get_ident(), None) is not None:
            _freed.notify_all()
