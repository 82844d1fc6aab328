"""How far a long step has come, for whoever shows the logger `fedrnc.progress`."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

MARK = "fedrnc at work | "  # starts a site's line, which a simulation passes on
SECONDS = 5  # between two lines
Item = TypeVar("Item")

log = logging.getLogger("fedrnc.progress")
log.setLevel(logging.INFO)
log.propagate = False
_muted = ContextVar("muted", default=False)


def counted(items: Iterable[Item], total: int, doing: str) -> Iterator[Item]:
    """Yield the items, and log a line now and then. A short step logs nothing."""
    last = began = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last >= SECONDS and not _muted.get():
            log.info("%s: %d%%", doing, 100 * done // max(total, 1))
            last = time.monotonic()
        yield item
    if last != began:  # or the last line would stand for whatever comes next
        log.info("%s: done", doing)


@contextmanager
def muted() -> Iterator[None]:
    """Count nothing for a while, within a step that is counted itself."""
    before = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(before)


@contextmanager
def shown_by(handler: logging.Handler, form: str = "%(message)s") -> Iterator[None]:
    """Send the lines of progress to this handler alone, for a while."""
    handler.setFormatter(logging.Formatter(form))
    before, log.handlers = log.handlers, [handler]
    try:
        yield
    finally:
        log.handlers = before
