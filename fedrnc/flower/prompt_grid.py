"""A simulation's grid, on which neither the engine nor the server has to poll.

Their polling would take its time from the workers, who have all the cores.
"""

from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from threading import Condition
from typing import Any

from flwr.app import Message
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.superlink.grid import InMemoryGrid

LONGEST_WAIT = 0.25  # seconds, after which the server can look at its deadlines


class Addressees(SimpleQueue[int]):
    """Stands in for the engine's table of nodes, which it asks in turn for messages."""

    def keys(self) -> Iterator[int]:
        """Yield a node for each message, as it comes."""
        while True:
            yield self.get()


class PromptGrid(InMemoryGrid):
    """Tells the engine of each message, and has the server sleep until replies come."""

    def __init__(self, stores: LinkStateFactory, workers: int) -> None:
        super().__init__(stores)
        self.addressees, self._reserve = Addressees(), 2 * workers
        self._answered, self._arrival = set[str](), Condition()
        store: Any = self.state
        self._store_reply, store.store_message_res = store.store_message_res, self._take

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        accepted = super().push_messages(messages := [*messages])
        for message in messages:
            self.addressees.put(message.metadata.dst_node_id)
        return accepted

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Wait briefly for a reply, or for more while the workers have enough to do."""
        wanted = {*message_ids}
        left = min(len(wanted) - 1, self._reserve)
        with self._arrival:
            self._arrival.wait_for(
                lambda: len(wanted - self._answered) <= left, LONGEST_WAIT
            )
            self._answered -= wanted
            return super().pull_messages(wanted)

    def _take(self, reply: Message) -> Any:
        with self._arrival:
            name = self._store_reply(reply)
            self._answered.add(reply.metadata.reply_to_message_id)
            self._arrival.notify_all()
        return name
