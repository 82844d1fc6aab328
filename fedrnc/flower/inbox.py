"""Fetch each reply from a SuperLink apart, so that no upload holds up another.

Flower's deployed grid hands over a reply as soon as its upload has begun, and then
blocks until all of it is there, together with every other reply of that call.
"""

from collections.abc import Iterator
from itertools import islice
from queue import SimpleQueue
from threading import Thread

from flwr.app import Message
from flwr.serverapp import Grid
from flwr.superlink.grid import HttpGrid

from fedrnc.base.clock import clock
from fedrnc.base.polling import poll

SOONEST, LATEST = 0.1, 3  # seconds between two requests for one reply


class Inbox:
    """Holds the replies that have arrived whole."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._arrived = SimpleQueue[Message | Exception]()

    def expect(self, message_id: str) -> None:
        """Fetch this message's reply. Flower gives one at the latest on its expiry."""
        Thread(target=self._fetch, args=[message_id], daemon=True).start()

    def take(self) -> Iterator[Message]:
        """Yield what has arrived, without waiting. A failure of the grid is raised."""
        while not self._arrived.empty():
            if isinstance(reply := self._arrived.get(), Exception):
                raise reply
            yield reply

    def _fetch(self, message_id: str) -> None:
        polls = poll(soonest=SOONEST, latest=LATEST, now=clock().now)
        try:
            for _ in islice(polls, 1, None):  # no reply is there at once
                clock().recover()
                for reply in self._grid.pull_messages([message_id]):
                    if reply.metadata.reply_to_message_id == message_id:
                        return self._arrived.put(reply)
        except Exception as error:
            self._arrived.put(error)


def inbox_for(grid: Grid) -> Inbox | None:
    """Return an inbox for a SuperLink's grid. Any other hands over whole replies."""
    return Inbox(grid) if isinstance(grid, HttpGrid) else None
