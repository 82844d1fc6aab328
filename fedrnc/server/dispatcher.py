"""Carry messages over Flower's grid: a few at once, with a deadline, one per node."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedrnc.base.clock import clock
from fedrnc.base.errors import WorkerLostError
from fedrnc.base.names import abridged, natural
from fedrnc.base.polling import poll
from fedrnc.flower.codes import ErrorCode
from fedrnc.flower.inbox import inbox_for
from fedrnc.pki.identity import registered
from fedrnc.protocol import wire
from fedrnc.protocol.events import say
from fedrnc.protocol.messages import Problem, Silence
from fedrnc.settings.sections import Federation

SOONEST, LATEST = 0.003, 0.02  # seconds between two looks for replies
LONGEST_SLEEP = 365 * 24 * 3600  # of a simulating machine, which loses no message
RESENDS = 2  # of a message that was lost, or whose site's process died over it
# After so many seconds, a deployment says what its sites do with this kind of message.
DOING = {
    "query.runtime": (2, "starting the app, or ending an earlier step"),
    "query.hello": (1, "reading the data"),
    "train": (15, "working on this round"),
}
FLOWER_FAILURES: dict[int, Problem | Silence] = {
    ErrorCode.NODE_UNAVAILABLE: Silence.GONE,
    ErrorCode.MESSAGE_UNAVAILABLE: Silence.LOST,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: Silence.LOST,
    ErrorCode.LOAD_CLIENT_APP_EXCEPTION: Problem.APP,
    ErrorCode.CLIENT_APP_CRASHED: Silence.DIED,
}


@dataclass
class Pending:
    """A message, and what has become of it."""

    message: Message
    outcome: RecordDict | Problem | Silence | None = (
        None  # the reply, or why there is none
    )
    sent: float = 0
    losses: list[Silence] = field(default_factory=list)  # why it was sent again

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id

    def reply(self) -> Message:
        """Return the node's reply, or else an error with the code of the cause."""
        if isinstance(self.outcome, RecordDict):
            return Message(self.outcome, reply_to=self.message)
        failure = Error(ErrorCode.UNKNOWN, (self.outcome or Silence.LATE).name)
        return Message(failure, reply_to=self.message)


class Dispatcher:
    """Sends the server's messages, and counts the bytes both ways."""

    def __init__(self, grid: Grid, rules: Federation, simulated: bool = False) -> None:
        self.grid = grid
        self.rules, self.simulated = rules, simulated
        self._up = self._down = 0
        self._awaited: dict[str, Pending] = {}  # by message id
        self._inbox = inbox_for(grid)
        register = None if simulated else registered()
        sites = register.nodes if register else {}
        self.names = {node: site.name for node, site in sites.items()}  # if known
        self._told = ""

    def take_traffic(self) -> tuple[int, int]:
        """Return the bytes up and down since the last call."""
        traffic, self._up, self._down = (self._up, self._down), 0, 0
        return traffic

    def message(self, node: int, kind: str, content: RecordDict) -> Message:
        """Address a message that outlives the deadline. `kind` is its Flower type."""
        # Flower answers for an expired message, which frees a node that lost one.
        ttl = 60 + 2 * self.rules.deadline
        return Message(content, node, kind, ttl=ttl + self.simulated * LONGEST_SLEEP)

    def exchange(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Yield one reply per message, in order: an error with our code if none came.

        Each reply that is consumed makes room for the next message, so the nodes
        stay busy and the replies held at once are bounded.
        """
        self._collect()  # replies that came too late only free their nodes
        self._told = ""
        remaining, window = iter(messages), deque[Pending]()
        while True:
            window += self._send(islice(remaining, self.rules.batch - len(window)))
            if not window:
                return
            self._wait_for(window[0])
            clock().recover()  # if the pause has ended the run, nobody is left out
            yield window.popleft().reply()

    def _send(self, messages: Iterable[Message]) -> list[Pending]:
        batch = [Pending(message, Silence.BUSY) for message in messages]
        busy = {pending.node for pending in self._awaited.values()}
        if free := [pending for pending in batch if pending.node not in busy]:
            self._push(free)
            for pending in free:
                pending.sent = clock().now()
        return batch

    def _push(self, batch: list[Pending]) -> None:
        accepted = {*self.grid.push_messages([pending.message for pending in batch])}
        for pending in batch:
            name = pending.message.metadata.message_id
            pending.outcome = None if name in accepted else Silence.GONE
            if name in accepted:
                self._awaited[name] = pending
                self._down += wire.size(pending.message.content)
                if self._inbox:
                    self._inbox.expect(name)

    def _resend_if_lost(self, pending: Pending) -> None:
        """Send a message anew within its deadline. A site does no step twice."""
        outcome, old = pending.outcome, pending.message
        if outcome is Problem.PROTOCOL and pending.losses:  # it masks only one reply
            pending.outcome = pending.losses[-1]
        elif (
            (outcome is Silence.LOST or outcome is Silence.DIED)
            and len(pending.losses) < RESENDS
            and clock().now() - pending.sent < self.rules.deadline
        ):
            pending.losses.append(outcome)
            kind = old.metadata.message_type
            pending.message = self.message(pending.node, kind, old.content)
            self._push([pending])

    def _tell(self, kind: str, waited: float) -> None:
        """Say who has yet to answer, whenever that changes."""
        if self._inbox and kind in DOING and waited > DOING[kind][0]:
            nodes = (pending.node for pending in self._awaited.values())
            names = sorted((self.names.get(n, f"node {n}") for n in nodes), key=natural)
            text = f"{abridged(names)}: connected, and {DOING[kind][1]}"
            if text != self._told:
                say(text)
            self._told = text

    def _wait_for(self, pending: Pending) -> None:
        for _ in poll(soonest=SOONEST, latest=LATEST, now=clock().now):
            if pending.outcome is None:
                self._collect()
            waited = clock().now() - pending.sent
            if pending.outcome is not None or waited > self.rules.deadline:
                return
            self._tell(pending.message.metadata.message_type, waited)

    def _collect(self) -> None:
        """Match replies by what they answer: Flower's own bear another sender."""
        for reply in self._arrivals() if self._awaited else ():
            if pending := self._awaited.pop(reply.metadata.reply_to_message_id, None):
                self._up += wire.size(reply.content) if reply.has_content() else 0
                pending.outcome = self._outcome(reply)
                if self._inbox:  # a simulation loses nothing
                    self._resend_if_lost(pending)

    def _arrivals(self) -> Iterable[Message]:
        if self._inbox:
            return self._inbox.take()
        return self.grid.pull_messages([*self._awaited])

    def _outcome(self, reply: Message) -> RecordDict | Problem | Silence:
        if reply.has_content():
            return reply.content
        code = (reply.error.reason or "").partition(":")[0]  # the rest is never shown
        if problem := Problem.__members__.get(code):
            return problem
        if self.simulated and reply.error.code == ErrorCode.UNKNOWN:
            # Flower would keep handing it messages, so sites would drop out at random.
            raise WorkerLostError(
                "a simulation worker died, perhaps for want of memory"
            )
        return FLOWER_FAILURES.get(reply.error.code, Problem.OTHER)
