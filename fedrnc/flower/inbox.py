"""Fetch each reply from a SuperLink apart, so that no upload holds up another.

Flower's deployed grid hands over a reply as soon as its upload has begun, and then
blocks until all of it is there, together with every other reply of that call.
"""

from collections.abc import Iterator
from queue import SimpleQueue
from threading import Thread
from time import sleep

from flwr.app import Message
from flwr.serverapp import Grid

from fedrnc.base.clock import clock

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
        began = clock().now()
        try:
            while True:
                sleep(min(SOONEST + (clock().now() - began) / 30, LATEST))
                clock().recover()
                for reply in self._grid.pull_messages([message_id]):
                    if reply.metadata.reply_to_message_id == message_id:
                        return self._arrived.put(reply)
        except Exception as error:
            self._arrived.put(error)
