"""The one chain of filters that all of a site's replies pass on their way out.

The state holds the exact reply. It is filtered whenever it is sent, so that no repeated
request with other settings can get at it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from flwr.app import RecordDict
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.maths import Records
from fedrnc.privacy.noise import cost_of, secret_noise
from fedrnc.protocol import wire
from fedrnc.protocol.messages import (
    JoinReply,
    JoinRequest,
    Problem,
    Reply,
    Request,
    SiteError,
    Summary,
    TrainRequest,
    failing_as,
)
from fedrnc.secure_sum.fixed_point import MASKED, NOISY_SIZE, Layout
from fedrnc.secure_sum.messages import Masked, Masking
from fedrnc.secure_sum.party import require
from fedrnc.site.client.node import Node
from fedrnc.site.control import classes
from fedrnc.site.control.budget import Account, Release, note_unbounded
from fedrnc.site.store.plan import PLAN, Plan, PlanOutline
from fedrnc.site.store.state import STATE
from fedrnc.strategies.catalogue import build_method, phases_of
from fedrnc.strategies.checks import check_method
from fedrnc.strategies.interface.phase import CLOSING, Phase
from fedrnc.strategies.interface.sums import downweighted

NOISY = "noisy.safetensors"


@dataclass
class Outgoing:
    """A step's reply on its way out."""

    request: TrainRequest
    asked: RecordDict  # the request's own content
    reply: Reply
    release: Release | None = None  # what it costs, if that is yet to be paid
    masked: Masked | None = None  # once set, it is sent in place of the summary
    beneath: Reply | None = None  # then what the masks hide
    summands: int | None = None  # and the fewest sites whose total can be unmasked

    @cached_property
    def phase(self) -> Phase:
        """The request's phase, all of whose records must be sums."""
        request = self.request
        with failing_as(Problem.UNSUITED):
            check_method(request.settings, own_data=False)
            phases = phases_of(build_method(request.settings, request.architecture))
        phase = next(phase for phase in phases if phase.name == request.phase)
        if {*self.reply.records} != {*phase.sums}:
            raise RuntimeError(f"the records of {phase.name} are not its declared sums")
        return phase

    @property
    def masking(self) -> Masking:
        """How the server asks it to be masked."""
        if self.request.masking is None:
            raise SiteError(Problem.PROTOCOL)
        return self.request.masking


@dataclass(frozen=True)
class Filter:
    """One link of the chain. Any of its hooks may refuse, with a SiteError."""

    node: Node

    def admit(self, request: JoinRequest) -> None:
        """Look at a run, before any data is read for it."""

    def introduce(self, request: JoinRequest, reply: JoinReply) -> JoinReply:
        """Filter what the site says of itself."""
        return reply

    def admit_step(self) -> None:
        """Look at the site, before it takes a step."""

    def process(self, outgoing: Outgoing) -> None:
        """Filter a step's reply, in place."""


class ConfirmedClasses(Filter):
    """Keeps a deployed site out until its operator has confirmed its class names."""

    def admit(self, request: JoinRequest) -> None:
        # What an earlier release sent is noted now, before a scan replaces its plan.
        with failing_as(Problem.STATE_DAMAGED):
            known = classes.ClassList.load(self.node.folders.shared)
        classes.confirm(self.node.folders.shared, known.confirmed)

    def introduce(self, request: JoinRequest, reply: JoinReply) -> JoinReply:
        folders = self.node.folders
        if not self.node.source.own and storage.earlier_header(folders.run / STATE):
            # A shard named all its tasks when that run began.
            classes.confirm(folders.shared, classes.names_in(reply.tasks))
        if not reply.problem:
            classes.require_confirmed(folders.shared, reply.tasks)
        return reply

    def admit_step(self) -> None:
        # Or a server could guess a name, and see by the step's outcome if it is right.
        folders = self.node.folders
        if storage.exists(folders.run / PLAN, PlanOutline):
            with failing_as(Problem.STATE_DAMAGED):
                tasks = Plan.load(folders.run).outline.tasks
            classes.require_confirmed(folders.shared, tasks)


class Minimum(Filter):
    """Refuses what was trained on fewer samples than the policy wants."""

    def process(self, outgoing: Outgoing) -> None:
        policy = self.node.policy
        if policy and 0 < outgoing.reply.summary.samples < policy.min_samples:
            raise SiteError(Problem.POLICY_SAMPLES)


class RoundedSizes(Filter):
    """Hides how many images the site has, for a method that can be hidden at all."""

    def admit(self, request: JoinRequest) -> None:
        with failing_as(Problem.UNSUITED):
            check_method(request.settings, own_data=False)

    def introduce(self, request: JoinRequest, reply: JoinReply) -> JoinReply:
        if not self.node.source.own:  # a benchmark's sizes are no secret
            return reply
        return reply.model_copy(update={"tasks": [t.rounded() for t in reply.tasks]})


class WithinBudget(Filter):
    """Stays out of a run that costs too much, and drops the exact counts."""

    def admit(self, request: JoinRequest) -> None:
        privacy, budget = request.settings.privacy, self.node.budget(request.settings)
        assert privacy.epsilon
        if not budget.allows(cost := cost_of(privacy.epsilon, privacy.delta)):
            raise SiteError(Problem.POLICY_NOISE)
        with failing_as(Problem.STATE_DAMAGED):
            account = Account.load(self.node.folders.shared)
        before = account.counted(budget, request.run) - account.cost(request.run)
        if not budget.allows(before + cost):
            raise SiteError(Problem.BUDGET_SPENT)

    def process(self, outgoing: Outgoing) -> None:
        reply = outgoing.reply  # only a benchmark has `labels`
        outgoing.reply = Reply(reply.records, Summary(labels=reply.summary.labels))


class Unbounded(Filter):
    """Notes in the site's account that it has replied without a budget."""

    def process(self, outgoing: Outgoing) -> None:
        if not self.node.simulated:  # there, a state folder has one run
            note_unbounded(self.node.folders.shared, outgoing.request.run)


class Noisy(BaseModel):
    """A header that says which step's records are stored with their noise."""

    KIND: ClassVar[str] = "noisy"

    fit_number: int
    step: int
    release: Release


class WholeNoise(Filter):
    """Adds all of a budget's noise. A repeat gets the same, lest it average away."""

    def process(self, outgoing: Outgoing) -> None:
        if not outgoing.reply.records:
            return
        request, path, kept = outgoing.request, self.node.folders.run / NOISY, None
        if storage.exists(path, Noisy):
            with failing_as(Problem.STATE_DAMAGED):
                kept, records = storage.load_records(path, Noisy)
        if not kept or (kept.fit_number, kept.step) != request.place:
            release, records = _release(outgoing), _noisy(outgoing, request.sigma)
            kept = Noisy(
                fit_number=request.fit_number, step=request.step, release=release
            )
            storage.save_records(path, kept, records, private=True)
        self.node.pay(request.settings, kept.release)
        outgoing.reply = replace(outgoing.reply, records=records)


class Share(Filter):
    """Applies `federation.max-share`, which the server cannot do under masks."""

    def process(self, outgoing: Outgoing) -> None:
        sums, weight = outgoing.phase.sums, outgoing.masking.weight
        outgoing.reply = downweighted(outgoing.reply, sums, weight)


class PartialNoise(Filter):
    """Adds the site's part of a secure sum's noise, which is paid at the unmasking.

    A peer can take its own part out of the total, so the others' must be enough.
    """

    def process(self, outgoing: Outgoing) -> None:
        with self.node.participant.secrets() as secrets:
            terms = secrets.party.terms(outgoing.masking.session)
            require(1 < terms.threshold == len(terms.sites), "the sum could lack noise")
        part = outgoing.request.sigma / math.sqrt(terms.threshold - 1)
        outgoing.reply = replace(outgoing.reply, records=_noisy(outgoing, part))
        outgoing.release = _release(outgoing) if outgoing.phase.sums else None


class Mask(Filter):
    """Turns the records and the summary into the masked words of a secure sum."""

    def introduce(self, request: JoinRequest, reply: JoinReply) -> JoinReply:
        if reply.problem:
            return reply
        with self.node.folders.locked():
            card = self.node.participant.card(request.run, request.members)
        return reply.model_copy(update={"card": card})

    def process(self, outgoing: Outgoing) -> None:
        request, reply, masking = outgoing.request, outgoing.reply, outgoing.masking
        with self.node.participant.secrets() as secrets:
            terms = secrets.party.terms(masking.session)
            self.node.participant.check_terms(terms)  # its policy may have changed
            layout = Layout(
                outgoing.phase.sums,
                wire.unpacked(outgoing.asked.array_records["weights"]),
                len(terms.sites),
                NOISY_SIZE if request.settings.privacy.epsilon else masking.size,
                len(request.classes),
                tested=outgoing.phase is CLOSING and self.node.source.own,
            )
            parts = layout.parts(reply.records, reply.summary)
            words = layout.words(parts, reply.summary.samples)
            binding = layout.binding(parts, wire.question(outgoing.asked))
            masked = secrets.party.mask(words, masking, binding)
            secrets.release = outgoing.release
        if not self.node.simulated:
            outgoing.beneath = Reply(reply.records, layout.carried(reply.summary))
            outgoing.summands = terms.threshold
        outgoing.reply = Reply({MASKED: {"words": masked}})
        outgoing.masked = Masked(layout=layout.digest(parts))


CHAINS: dict[tuple[bool, bool], list[type[Filter]]] = {  # by secure sums, and a budget
    (False, False): [Minimum, Unbounded],
    (True, False): [RoundedSizes, Minimum, Unbounded, Share, Mask],
    (False, True): [RoundedSizes, WithinBudget, WholeNoise],
    (True, True): [RoundedSizes, WithinBudget, Share, PartialNoise, Mask],
}


def introduction(node: Node, request: JoinRequest) -> JoinReply:
    """Describe the site, with no more than the run needs."""
    chain = _chain(node, request)
    for link in chain:
        link.admit(request)
    reply = node.introduce(request)
    for link in chain:
        reply = link.introduce(request, reply)
    return reply


def admit_step(node: Node, request: TrainRequest) -> None:
    """Raise a SiteError if the site may take no step as it is."""
    for link in _chain(node, request):
        link.admit_step()


def filtered(node: Node, outgoing: Outgoing) -> RecordDict:
    """Make the content of the answer to a request for a step."""
    for link in _chain(node, outgoing.request):
        link.process(outgoing)
    header = outgoing.masked or outgoing.reply.summary
    return wire.content(header, wire.array_records(outgoing.reply.records))


def _chain(node: Node, request: Request) -> list[Filter]:
    privacy = request.settings.privacy
    first: list[Filter] = [] if node.simulated else [ConfirmedClasses(node)]
    kinds = CHAINS[bool(privacy.secure_sum), bool(privacy.epsilon)]
    return first + [kind(node) for kind in kinds]


def _release(outgoing: Outgoing) -> Release:
    sigma = outgoing.request.sigma
    cost = len(outgoing.phase.sums) / sigma**2 if sigma else math.inf
    return Release(run=outgoing.request.run, cost=min(cost, 1e300))


def _noisy(outgoing: Outgoing, sigma: float) -> Records:
    noisy: Records = {}
    for name, how in outgoing.phase.sums.items():
        assert how.bound and not how.weight
        noisy[name] = {
            key: (a + how.bound * sigma * secret_noise(a.shape)).astype(a.dtype)
            for key, a in outgoing.reply.records[name].items()
        }
    return noisy
