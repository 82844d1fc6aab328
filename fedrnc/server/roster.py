"""Which sites are connected, by name. Flower's node ids do not outlast a restart."""

import time
from collections.abc import Iterator
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.pki.identity import registered
from fedrnc.protocol import wire
from fedrnc.protocol.events import say, warn
from fedrnc.protocol.messages import Hardware, JoinReply, JoinRequest, Problem, Runtime
from fedrnc.runs.checkpoint import Member, RunState
from fedrnc.secure_sum.messages import Card
from fedrnc.server.dispatcher import PASSING, Dispatcher
from fedrnc.server.schedule import quorum
from fedrnc.settings.values import values_of
from fedrnc.strategies.catalogue import refits

PATIENCE = 600  # seconds, in a deployment
START_UP = 120  # for Flower to bring its nodes up
BARRED = 600  # before a refused node is greeted again unasked
EXPIRY = 90  # for Flower to notice that a node has gone
REFUSALS = tuple(problem.value for problem in Problem if problem.is_refusal)


def attempts(seconds: float) -> Iterator[None]:
    """Yield at once, then again after growing pauses until the time is up."""
    end, pause = time.monotonic() + seconds, 0.05
    yield
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, 5)
        yield


def count_simulated_nodes(dispatcher: Dispatcher) -> int:
    """Ask any node how many Flower simulates; 0 means a deployment."""
    patience = dispatcher.rules.patience
    seconds = PATIENCE if patience is None else max(patience, START_UP)
    reasons: dict[int, str] = {}
    for _ in attempts(seconds):
        for node in (nodes := list(dispatcher.grid.get_node_ids())):
            question = dispatcher.message(node, "query.runtime", wire.content(None, {}))
            [reply] = dispatcher.exchange([question])
            try:
                return wire.read_header(reply, Runtime).simulated
            except wire.NoAnswerError as reason:
                if reasons.get(node) != str(reason):
                    warn(f"node {node} did not answer: {reason}")
                reasons[node] = str(reason)
        if nodes and all(reasons[node].endswith(REFUSALS) for node in nodes):
            raise UserError(f"every site refuses the run: {reasons[nodes[0]]}")
    raise UserError(
        f"no node answered within {seconds:g} s; start the sites' SuperNodes"
    )


class Roster:
    """Greets new nodes, and enters their sites in the run's progress."""

    def __init__(
        self, dispatcher: Dispatcher, progress: RunState, folder: Path, simulated: bool
    ) -> None:
        self.dispatcher = dispatcher
        self.progress = progress
        self.simulated = simulated
        settings = progress.settings
        own = (
            site_folders(settings.data.sites, settings.federation.forgotten)
            if simulated and settings.data.sites
            else []
        )
        self.greeting = JoinRequest(
            settings=settings,
            folder=folder,
            run=progress.run,
            own_sites=own,
            pretrained=progress.pretrained,
        )
        self.names: dict[int, str] = {}
        self.hardware: dict[str, Hardware] = {}
        self.cards: dict[str, Card] = {}  # for secure sums
        self.register = None if simulated else registered()
        self.refused: dict[int, str] = {}  # the last reason, which is said once
        self._barred: dict[int, float] = {}  # until when
        patience = dispatcher.rules.patience
        # Waiting does not bring a simulated site back.
        self.patience = (0 if simulated else PATIENCE) if patience is None else patience

    def gather(self) -> None:
        """Wait for the sites that the run starts with."""
        settings = self.progress.settings
        wanted = settings.clients or (2 if settings.privacy.secure_sum else 1)
        if self.simulated:
            for _ in attempts(START_UP):
                if len(list(self.dispatcher.grid.get_node_ids())) >= wanted:
                    break
        if not settings.data.sites:  # there, a forgotten site has no node
            wanted = max(wanted - len(settings.federation.forgotten), 1)
        if self.progress.task or self.progress.task_start is not None:
            self.refresh()  # from here on, each round waits for its own quorum
            return
        say(f"waiting for {wanted} site(s)")
        for _ in attempts(self.patience):
            if len(self.refresh(retry=True)) >= wanted:
                return
            reasons = (self.refused[node] for node in self._barred)
            if len(self.names) + sum(r.endswith(REFUSALS) for r in reasons) >= wanted:
                break
        if len(self.names) < quorum(self.dispatcher.rules.quorum, wanted):
            why = "".join(f"; one was refused: {r}" for r in {*self.refused.values()})
            raise UserError(f"clients: only {len(self.names)} of {wanted} joined{why}")
        warn(f"starting with {len(self.names)} of {wanted} sites")

    def refresh(self, *, retry: bool = False) -> dict[str, int]:
        """The node of each connected site.

        A greeting makes a site read its whole folder. So a node that was refused gets
        another only with `retry`, after a long while, or once it has been away.
        """
        if retry:
            self._barred.clear()
        # A node that restarts is listed twice until its old connection expires.
        for _ in attempts(min(self.patience, EXPIRY)):
            online = set(self.dispatcher.grid.get_node_ids())
            self.names = {node: n for node, n in self.names.items() if node in online}
            now = time.monotonic()
            self._barred = {
                n: t for n, t in self._barred.items() if n in online and t > now
            }
            self._greet(sorted(online - {*self.names} - {*self._barred}))
            nodes = {name: node for node, name in self.names.items()}
            if len(nodes) == len(self.names):
                return nodes
        name = next(name for node, name in self.names.items() if nodes[name] != node)
        raise UserError(f"two nodes claim the site name {name!r}; give each its own")

    def _greet(self, nodes: list[int]) -> None:
        content = wire.content(self.greeting, {})
        messages = (self.dispatcher.message(n, "query.hello", content) for n in nodes)
        for reply in self.dispatcher.exchange(messages):
            node = reply.metadata.src_node_id
            try:
                hello = wire.read_header(reply, JoinReply)
                card = self._identify(node, hello)
                self._enter(hello)
                self.cards |= {hello.name: card} if card else {}
                self.hardware |= {hello.name: hello.hardware} if hello.hardware else {}
                self.names[node] = hello.name
            except wire.NoAnswerError as reason:
                if self.refused.get(node) != str(reason):
                    warn(f"node {node} cannot join: {reason}")
                self.refused[node] = str(reason)
                if str(reason) not in PASSING:
                    self._barred[node] = time.monotonic() + BARRED

    def _identify(self, node: int, hello: JoinReply) -> Card | None:
        """Hold a node to its key's name, and add its certificate to its card."""
        known = (self.register or {}).get(node)
        if self.register is not None and (not known or known.name != hello.name):
            raise wire.NoAnswerError(f"its key is not that of the site {hello.name!r}")
        if hello.problem or not self.progress.settings.privacy.secure_sum:
            return None
        if not hello.card:
            raise wire.NoAnswerError(f"{hello.name} has sent no keys for a secure sum")
        if self.simulated:
            return hello.card
        if not (known and known.certificate):
            raise wire.NoAnswerError(
                f"{hello.name}: a secure sum needs its certificate at the server; run "
                "`fedrnc provision` again, and restart `fedrnc server` with its folder"
            )
        return hello.card.model_copy(update={"certificate": known.certificate})

    def _enter(self, hello: JoinReply) -> None:
        if hello.name in self.progress.settings.federation.forgotten:
            raise wire.NoAnswerError("its site is among those of federation.forget")
        if hello.problem:
            raise wire.NoAnswerError(f"{hello.name}: {hello.problem}")
        if self.progress.members and self.progress.own_data == bool(hello.recipe):
            raise wire.NoAnswerError(
                f"{hello.name}: benchmark shards and own folders cannot share a run"
            )
        ours = values_of(self.progress.settings)
        for key, value in hello.recipe.items():
            wanted = (
                self.progress.recipe.get(key) if ours.get(key) is None else ours[key]
            )
            if key not in ours:
                raise wire.NoAnswerError(f"{hello.name} has a shard of another version")
            if key != "tasks" and wanted not in (None, value):
                raise wire.NoAnswerError(
                    f"{hello.name} has a shard that was split with {key}={value}, "
                    f"but the run has {wanted}"
                )
        member = self.progress.members.get(hello.name, Member(tasks=[]))
        if refits(self.progress.settings.method) and not (hello.recipe and member.due):
            differs = (hello.revision, hello.tasks) != (member.revision, member.tasks)
            active = hello.name not in self.progress.settings.federation.removed
            stale = differs and active and bool(self.progress.classes)
            fitting = self.progress.task_start is not None and not self.progress.stale
            if stale and fitting and self.progress.settings.privacy.epsilon:
                raise wire.NoAnswerError(
                    f"{hello.name} is new or has changed, and a fit that has spent of "
                    "the budget cannot begin again; it can join a further fit"
                )
            self.progress.stale |= stale
        elif not self._continues(hello, member):
            raise wire.NoAnswerError(f"{hello.name} has other data than it began with")
        member.tasks, member.revision = hello.tasks, hello.revision
        self.progress.members[hello.name] = member
        self.progress.recipe |= hello.recipe

    def _continues(self, hello: JoinReply, member: Member) -> bool:
        """Whether the site still has the tasks that the federation has reached."""
        reached = hello.tasks[: member.due]
        if hello.recipe:
            return reached == member.tasks[: member.due]
        # A site's own folder may change until it begins a task, within known classes.
        names = self.progress.classes_of(reached)
        known = indices(names, self.progress.classes, loosely=self.progress.merges_case)
        return len(reached) == member.due and bool((known >= 0).all())
