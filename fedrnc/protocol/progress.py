"""Count the items of a long step, as `Progress` events."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from fedrnc.base.names import printable
from fedrnc.protocol.events import Event, Progress, emit, print_json

SECONDS = 5  # between two events
Item = TypeVar("Item")

_muted = ContextVar("muted", default=False)


def counted(items: Iterable[Item], total: int, doing: str) -> Iterator[Item]:
    """Yield the items, and emit an event now and then. A short step emits none."""
    last = began = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last >= SECONDS and not _muted.get():
            emit(Progress(doing=doing, percent=100 * done // max(total, 1)))
            last = time.monotonic()
        yield item
    if last != began:  # or the last count would stand for whatever comes next
        emit(Progress(doing=doing))


@contextmanager
def muted() -> Iterator[None]:
    """Count nothing for a while, within a step that is counted itself."""
    before = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(before)


def show(event: Event) -> None:
    """Print a count in words, on the standard error."""
    if isinstance(event, Progress):
        print(printable(str(event)), file=sys.stderr)


def forward(event: Event) -> None:
    """Pass a simulated site's count on to the launcher."""
    if isinstance(event, Progress):
        print_json(Progress(doing=f"a site is {event.doing}", percent=event.percent))
