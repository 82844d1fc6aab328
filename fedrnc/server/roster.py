"""Which sites are connected, by name. Flower's node ids do not outlast a restart."""

import shlex
import time
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, natural
from fedrnc.base.polling import poll
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.pki.identity import Register, registered
from fedrnc.protocol import wire
from fedrnc.protocol.events import Joined, emit, say, warn
from fedrnc.protocol.messages import (
    Hardware,
    JoinReply,
    JoinRequest,
    NoAnswerError,
    Problem,
    Request,
    Runtime,
    Silence,
)
from fedrnc.runs.budget import budget_of
from fedrnc.runs.lifecycle import images_gone, lifecycle_of
from fedrnc.runs.state import RunState
from fedrnc.secure_sum.messages import Card
from fedrnc.server.dispatcher import Dispatcher
from fedrnc.server.schedule import quorum

PATIENCE = 600  # seconds, in a deployment
START_UP = 120  # for Flower to bring its nodes up
BARRED = 600  # before a refused node is asked to join again without `retry`
EXPIRY = 90  # for Flower to notice that a node has gone
attempts = partial(poll, growth=1)  # each costs the sites work, so the pauses double


def count_simulated_nodes(dispatcher: Dispatcher) -> int:
    """Ask any node how many Flower simulates; 0 means a deployment."""
    patience = dispatcher.rules.patience
    seconds = PATIENCE if patience is None else max(patience, START_UP)
    reasons: dict[int, NoAnswerError] = {}
    for _ in attempts(seconds):
        for node in (nodes := list(dispatcher.grid.get_node_ids())):
            question = dispatcher.message(node, "query.runtime", wire.content(None, {}))
            [reply] = dispatcher.exchange([question])
            try:
                return wire.read_header(reply, Runtime).simulated
            except NoAnswerError as reason:
                if str(reasons.get(node)) != str(reason):
                    _warn_of(node, "did not answer", reason)
                reasons[node] = reason
        if nodes and all(reasons[node].is_refusal for node in nodes):
            raise UserError(f"every site refuses the run: {reasons[nodes[0]]}")
        if not nodes and registered():
            say("no site is connected yet")
    raise UserError(
        f"no node answered within {seconds:g} s; start the sites' SuperNodes"
    )


def _warn_of(node: int, what: str, reason: NoAnswerError) -> None:
    """Warn of a node's fault, by its site's name if its key is registered."""
    if (register := registered()) and (site := register.nodes.get(node)):
        why = str(reason).removeprefix(f"{site.name}: ")
        warn(f"{site.name} {what}: {why}", site.name)
    else:
        warn(f"node {node} {what}: {reason}")


class Roster:
    """Asks new nodes to join, and enters their sites in the run's state."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        state: RunState,
        folder: Path,
        excused: Collection[str] = (),
    ) -> None:
        self.dispatcher, self._excused = dispatcher, {*excused}
        self.state, self.lifecycle = state, lifecycle_of(state)
        self.simulated = simulated = state.simulated
        settings = state.settings
        own = (
            site_folders(settings.data.sites, settings.federation.forgotten)
            if simulated and settings.data.sites
            else []
        )
        self.request = Request(
            settings=settings,
            folder=folder,
            run=state.run,
            own_sites=own,
            pretrained=state.pretrained,
        )
        self.names: dict[int, str] = {}
        self.hardware: dict[str, Hardware] = {}
        self.cards: dict[str, Card] = {}  # for secure sums
        self._claims, self._online = dispatcher.names, set[int]()
        self._gathered = False
        self._take_register(None if simulated else registered())
        self.refused: dict[
            int, NoAnswerError
        ] = {}  # the last reason, which is said once
        self._barred: dict[int, float] = {}  # until when
        patience = dispatcher.rules.patience
        # Waiting does not bring a simulated site back.
        self.patience = (0 if simulated else PATIENCE) if patience is None else patience

    def gather(self) -> None:
        """Wait for the sites that the run starts with."""
        settings = self.state.settings
        wanted = settings.clients or (2 if settings.privacy.secure_sum else 1)
        if self.simulated:
            for _ in attempts(START_UP):
                if len(list(self.dispatcher.grid.get_node_ids())) >= wanted:
                    break
        if not settings.data.sites:  # there, a forgotten site has no node
            wanted = max(wanted - len(settings.federation.forgotten), 1)
        say("asking the sites to join")
        self.refresh()  # the first site to join tells whether the data is its own
        self._await_everyone()
        if not (self.state.task or self.state.position.in_task):
            self._await(wanted)  # later, each round waits for its own quorum
            self._await_everyone()  # in case no site had joined before
        self._check_peers()
        self._gathered = True

    def _take_register(self, register: Register | None) -> None:
        """Go by this list of sites. All join anew, since they need it as well."""
        self.register = register.nodes if register else None
        members = register and register.members
        self._join_request = JoinRequest(
            **dict(self.request), members=members.model_dump_json() if members else ""
        )
        self._claims |= {node: one.name for node, one in (self.register or {}).items()}
        self.names.clear()

    def _follow_register(self) -> set[int]:
        """Follow sites that are added or removed, and return the nodes that must wait.

        Once the rounds have begun, a new site waits for the next resume.
        """
        if self.register is None or not (now := registered()):
            return set()
        gone = {self.register[node].name for node in self.register.keys() - now.nodes}
        lost = sorted(gone & {*self.state.active()}, key=natural)
        if lost and self.state.own_data and self.state.quorum == 1:
            raise UserError(
                f"the key of {abridged(lost)} was removed during the run; resume, or "
                "start again, to go on without it"
            )
        if not self._gathered and now.nodes.keys() != self.register.keys():
            self._take_register(now)
        return now.nodes.keys() - self.register.keys()

    def missing_error(self, reasons: Mapping[str, str]) -> UserError:
        """Make the error that stops a run on own data for want of these sites."""
        sites = sorted(reasons, key=natural)
        told = {site: str(self._refusal(site) or reasons[site]) for site in sites[:5]}
        why = (
            f"{site}: {text.removeprefix(f'{site}: ')}" for site, text in told.items()
        )
        without = sorted({*self.state.settings.federation.removed, *sites}, key=natural)
        option = shlex.quote(f"federation.without={','.join(without)}")
        advice = "Try again once that is mended"
        if rest := self._expected() - {*sites}:
            advice += f", or go on without {abridged(sites)} by --set {option}"
        peers = [self.cards[site].peers for site in rest & {*self.cards}]
        if len(rest) > 1 and max(peers, default=0) >= len(rest):
            advice += f", once the others' policies have `min-peers = {len(rest) - 1}`"
        return UserError(
            f"a run on own data needs every site, and lacks {abridged(sites)} "
            f"({'; '.join(why)}). {advice}"
        )

    def _expected(self) -> set[str]:
        """Name the sites without which a run on own data does not go on."""
        state, rules = self.state, self.state.settings.federation
        sites = {*state.members}
        if budget_of(state).may_repeat or not state.position.in_task:  # others can join
            sites |= {*self.request.own_sites}
            sites |= {site.name for site in (self.register or {}).values()}
        return sites - rules.removed - rules.forgotten - self._excused

    def _await_everyone(self) -> None:
        """On own data, wait for all expected sites, or stop and name those missing."""
        missing = set[str]()
        for waiting, _ in enumerate(attempts(self.patience)):
            if waiting:
                self.refresh(retry=True)
            missing = self._expected() - {*self.names.values()}
            if not (missing and self.state.own_data):
                return
            refusals = [*filter(None, map(self._refusal, missing))]
            if any(one.is_refusal for one in refusals) or self._unregistered(missing):
                break
            say(self._who_lacks(len(self.names) + len(missing)))
        reasons = dict.fromkeys(missing, Silence.GONE.value)
        reasons |= dict.fromkeys(self._unregistered(missing), "its key was removed")
        raise self.missing_error(reasons)

    def _who_lacks(self, wanted: int) -> str:
        """Say how many sites have joined, and what keeps the others."""
        joined = {*self.names.values()}
        parts = [f"{len(joined)} of {wanted} sites have joined"]
        trying = self._online - {*self.names}
        connected = joined | {self._claims.get(node) for node in trying}
        if absent := sorted(self._expected() - connected, key=natural):
            parts.append(f"waiting for {abridged(absent)} to connect")
        elif not trying:
            parts.append("waiting for more to connect")
        for node in sorted(trying & {*self.refused})[:3]:
            name = self._claims.get(node, f"node {node}")
            reason = str(self.refused[node]).removeprefix(f"{name}: ")
            parts.append(f"{name} is connected, but {reason}")
        return "; ".join(parts)

    def _unregistered(self, sites: set[str]) -> set[str]:
        if self.register is None:
            return set()
        return sites - {site.name for site in self.register.values()}

    def _refusal(self, site: str) -> NoAnswerError | None:
        """Return why a site's node could not join, if it is still in that state."""
        nodes = (node for node in self._barred if self._claims.get(node) == site)
        return next((self.refused[node] for node in nodes), None)

    def _check_peers(self) -> None:
        """Stop now if own sites are too few for a secure sum: waiting is no use."""
        cards = {s: self.cards[s] for s in self.state.active() if s in self.cards}
        few = [site for site, card in cards.items() if card.peers >= len(cards)]
        if few and self.state.own_data and len(cards) == 1:
            raise UserError(
                f"privacy.secure-sum: only {few[0]} takes part; set it to false, if "
                "that site's policy allows"
            )
        if few and self.state.own_data:
            raise UserError(
                f"privacy.secure-sum: {len(cards)} sites take part, and the policy of "
                f"{abridged(few)} requires more peers; they can set `min-peers = "
                f"{len(cards) - 1}`, or `fedrnc provision --remove` a site that has "
                "left"
            )

    def _await(self, wanted: int) -> None:
        """Wait for a number of sites, and start with a quorum of them if need be."""
        if len(self.names) >= wanted:
            return
        if self.state.own_data and (removed := self.state.settings.federation.removed):
            wanted = max(wanted - len(removed - {*self.names.values()}), 1)
        for waiting, _ in enumerate(attempts(self.patience)):
            if len(self.refresh(retry=bool(waiting))) >= wanted:
                return
            reasons = (self.refused[node] for node in self._barred)
            if len(self.names) + sum(r.is_refusal for r in reasons) >= wanted:
                break
            say(self._who_lacks(wanted))
        if len(self.names) < quorum(self.state.quorum, wanted):
            texts = {*map(str, self.refused.values())}
            why = "".join(f"; one was refused: {text}" for text in texts)
            raise UserError(f"clients: only {len(self.names)} of {wanted} joined{why}")
        warn(f"starting with {len(self.names)} of {wanted} sites")

    def refresh(self, *, retry: bool = False) -> dict[str, int]:
        """The node of each connected site.

        A site reads its whole folder to join. So a node that was refused is asked
        again only with `retry`, after a long while, or once it has been away.
        """
        if retry:
            self._barred.clear()
        # A node that restarts is listed twice until its old connection expires.
        for _ in attempts(min(self.patience, EXPIRY)):
            online = {*self.dispatcher.grid.get_node_ids()} - self._follow_register()
            self._online = online
            self.names = {node: n for node, n in self.names.items() if node in online}
            now = time.monotonic()
            self._barred = {
                n: t for n, t in self._barred.items() if n in online and t > now
            }
            self._ask_to_join(sorted(online - {*self.names} - {*self._barred}))
            nodes = {name: node for node, name in self.names.items()}
            if len(nodes) == len(self.names):
                return nodes
        name = next(name for node, name in self.names.items() if nodes[name] != node)
        raise UserError(f"two nodes claim the site name {name!r}; give each its own")

    def _ask_to_join(self, nodes: list[int]) -> None:
        content = wire.content(self._join_request, {})
        messages = (self.dispatcher.message(n, "query.hello", content) for n in nodes)
        for reply in self.dispatcher.exchange(messages):
            node = reply.metadata.src_node_id
            try:
                site = wire.read_header(reply, JoinReply)
                self._claims.setdefault(node, site.name)
                card = self._identify(node, site)
                self._enter(site)
                self.cards |= {site.name: card} if card else {}
                self.hardware |= {site.name: site.hardware} if site.hardware else {}
                self.names[node] = site.name
                if site.hardware and not self.simulated:
                    emit(Joined(site=site.name, device=str(site.hardware)))
            except NoAnswerError as reason:
                if str(self.refused.get(node)) != str(reason):
                    _warn_of(node, "cannot join", reason)
                self.refused[node] = reason
                if not isinstance(reason.cause, Silence):
                    self._barred[node] = time.monotonic() + BARRED

    def _identify(self, node: int, site: JoinReply) -> Card | None:
        """Hold a node to its key's name, and add its certificate to its card."""
        known = (self.register or {}).get(node)
        if self.register is not None and (not known or known.name != site.name):
            raise NoAnswerError(f"its key is not that of the site {site.name!r}")
        if site.problem or not self.state.settings.privacy.secure_sum:
            return None
        if not site.card:
            raise NoAnswerError(f"{site.name} has sent no keys for a secure sum")
        certificate = known.certificate if known else b""
        if not (certificate or self.simulated):
            raise NoAnswerError(
                f"{site.name}: a secure sum needs its certificate at the server; "
                "start that with `fedrnc server`"
            )
        return site.card.model_copy(update={"certificate": certificate})

    def _enter(self, site: JoinReply) -> None:
        if site.name in self.state.settings.federation.forgotten:
            raise NoAnswerError("its site is among those of federation.forget")
        wanted = site.name not in self.state.settings.federation.removed
        if site.problem is Problem.IMAGES_GONE and wanted:
            raise images_gone(site.name)
        if site.problem:
            raise NoAnswerError(f"{site.name}: {site.problem}", site.problem)
        self.lifecycle.admit(site)
