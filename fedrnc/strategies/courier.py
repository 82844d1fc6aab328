"""Carry messages over Flower's grid: in batches, with a deadline, one per node."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedrnc import wire
from fedrnc.errors import WorkerLostError
from fedrnc.protocol import Problem
from fedrnc.settings import Federation

LATE = "it did not reply in time (federation.deadline)"
BUSY = "it is still busy with an earlier message"
GONE = "it is not connected"
FLOWER_FAILURES = {
    ErrorCode.NODE_UNAVAILABLE: GONE,
    ErrorCode.MESSAGE_UNAVAILABLE: "its message was lost",
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: "its reply was lost",
    ErrorCode.LOAD_CLIENT_APP_EXCEPTION: "it cannot load the app; see its log",
    ErrorCode.CLIENT_APP_CRASHED: "its process died; see its log",
}


class Courier:
    def __init__(self, grid: Grid, rules: Federation, simulated: bool = False) -> None:
        self.grid = grid
        self.rules, self.simulated = rules, simulated
        self.bytes_up = self.bytes_down = 0
        self._awaited: dict[str, int] = {}  # message id -> node

    def message(self, node: int, kind: str, content: RecordDict) -> Message:
        # Flower answers for an expired message, which frees a node that lost one.
        return Message(content, node, kind, ttl=60 + 2 * self.rules.deadline)

    def exchange(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Yield one reply per message, in order: an error in our words if none came.

        A batch goes out only once the one before has been consumed, which bounds
        the replies held at once.
        """
        remaining = iter(messages)
        while batch := list(islice(remaining, self.rules.batch)):
            outcomes = self._send(batch)
            for message in batch:
                outcome = outcomes.pop(message.metadata.dst_node_id)
                if isinstance(outcome, str):
                    yield Message(Error(ErrorCode.UNKNOWN, outcome), reply_to=message)
                else:
                    yield Message(outcome, reply_to=message)

    def _send(self, batch: list[Message]) -> dict[int, RecordDict | str]:
        self._collect()  # replies that came too late only free their nodes
        outcomes: dict[int, RecordDict | str] = {}
        outcomes |= {message.metadata.dst_node_id: BUSY for message in batch}
        busy = set(self._awaited.values())
        batch = [m for m in batch if m.metadata.dst_node_id not in busy]
        accepted = set(self.grid.push_messages(batch))
        waiting = set()
        for message in batch:
            node = message.metadata.dst_node_id
            outcomes[node] = GONE
            if message.metadata.message_id in accepted:
                self.bytes_down += wire.size(message.content)
                self._awaited[message.metadata.message_id] = node
                outcomes[node] = LATE
                waiting.add(node)

        start = time.monotonic()
        while waiting:
            for node, reply in self._collect():
                if node in waiting:
                    waiting.remove(node)
                    outcomes[node] = self._outcome(reply)
            waited = time.monotonic() - start
            if not waiting or waited > self.rules.deadline:
                break
            time.sleep(min(0.02 + waited / 50, 1))
        return outcomes

    def _collect(self) -> list[tuple[int, Message]]:
        """Replies by the node that was asked: Flower's own bear another sender."""
        replies = []
        for reply in self.grid.pull_messages([*self._awaited]) if self._awaited else ():
            node = self._awaited.pop(reply.metadata.reply_to_message_id, None)
            if node is not None:
                self.bytes_up += wire.size(reply.content) if reply.has_content() else 0
                replies.append((node, reply))
        return replies

    def _outcome(self, reply: Message) -> RecordDict | str:
        if reply.has_content():
            return reply.content
        if problem := Problem.__members__.get(reply.error.reason or ""):
            return problem.value
        if self.simulated and reply.error.code == ErrorCode.UNKNOWN:
            # Flower would keep handing it messages, so sites would drop out at random.
            raise WorkerLostError(
                "a simulation worker died, perhaps for want of memory"
            )
        return FLOWER_FAILURES.get(reply.error.code, Problem.OTHER.value)
