"""What leaves a site for the server: a step's reply, with any noise and masks on it.

The state holds the exact reply. Both are put on here, whenever it is sent, so that no
repeated request with other settings can get at it.
"""

import math
from dataclasses import replace

from flwr.app import RecordDict
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.data_prep.benchmark.shards import MANIFEST
from fedrnc.maths import Records
from fedrnc.privacy.noise import cost_of, secret_noise
from fedrnc.protocol import wire
from fedrnc.protocol.messages import (
    JoinReply,
    JoinRequest,
    Problem,
    Reply,
    SiteError,
    Summary,
    TrainRequest,
    failing_as,
)
from fedrnc.secure_sum.fixed_point import MASKED, NOISY_SIZE, Layout
from fedrnc.secure_sum.messages import Masked
from fedrnc.secure_sum.party import require
from fedrnc.secure_sum.site import card_of, secrets_of
from fedrnc.site.client.guard import check_samples
from fedrnc.site.client.node import Node
from fedrnc.site.control.budget import Account, Release, charge
from fedrnc.strategies.catalogue import build_method, phases_of
from fedrnc.strategies.checks import check_method
from fedrnc.strategies.interface.phase import CLOSING, Phase
from fedrnc.strategies.interface.sums import downweighted

NOISY = "noisy.safetensors"


class Noisy(BaseModel):
    """Which step's records are stored with their noise."""

    fit_number: int
    step: int
    release: Release


def introduction(node: Node, greeting: JoinRequest) -> JoinReply:
    """The site's answer to the greeting, with no more in it than the run needs."""
    settings, privacy = greeting.settings, greeting.settings.privacy
    if not privacy.hides:
        return node.introduce(greeting)
    with failing_as(Problem.UNSUITED):
        check_method(settings, own_data=False)
    if privacy.epsilon:
        _check_budget(node, greeting, cost_of(privacy.epsilon, privacy.delta))
    hello = node.introduce(greeting)
    if not hello.recipe:  # a benchmark's sizes are no secret
        tasks = [task.rounded() for task in hello.tasks]
        hello = hello.model_copy(update={"tasks": tasks})
    if privacy.secure_sum and not hello.problem:
        with node.folders.locked():
            hello = hello.model_copy(update={"card": card_of(node, greeting.run)})
    return hello


def _check_budget(node: Node, greeting: JoinRequest, cost: float) -> None:
    """Stay out of a run that would use up the budget before its end."""
    budget = node.budget(greeting.settings)
    if not budget.allows(cost):
        raise SiteError(Problem.POLICY_NOISE)
    with failing_as(Problem.STATE_DAMAGED):
        before = Account.load(node.folders.shared).cost(but=greeting.run)
    if not budget.allows(before + cost):
        raise SiteError(Problem.BUDGET_SPENT)


def outgoing(
    node: Node, request: TrainRequest, asked: RecordDict, reply: Reply
) -> RecordDict:
    """The content of the answer to a request, whose own content was `asked`."""
    privacy = request.settings.privacy
    if privacy.epsilon:  # only a benchmark has `labels`
        reply = Reply(reply.records, Summary(labels=reply.summary.labels))
    check_samples(node, reply)
    if privacy.secure_sum:
        return _masked(node, request, asked, reply)
    if privacy.epsilon and reply.records:
        reply = replace(reply, records=_with_whole_noise(node, request, reply))
    return wire.content(reply.summary, wire.array_records(reply.records))


def _phase_of(request: TrainRequest, reply: Reply) -> Phase:
    with failing_as(Problem.UNSUITED):
        check_method(request.settings, own_data=False)
        phases = phases_of(build_method(request.settings, request.architecture))
    phase = next(phase for phase in phases if phase.name == request.phase)
    if {*reply.records} != {*phase.sums}:
        raise RuntimeError(f"the records of {phase.name} are not the sums it declares")
    return phase


def _release(request: TrainRequest, phase: Phase) -> Release:
    cost = len(phase.sums) / request.sigma**2 if request.sigma else math.inf
    return Release(run=request.run, cost=min(cost, 1e300))


def _noisy(records: Records, phase: Phase, noise: float) -> Records:
    noisy: Records = {}
    for name, how in phase.sums.items():
        assert how.bound and not how.weight
        noisy[name] = {
            key: (a + how.bound * noise * secret_noise(a.shape)).astype(a.dtype)
            for key, a in records[name].items()
        }
    return noisy


def _with_whole_noise(node: Node, request: TrainRequest, reply: Reply) -> Records:
    """A repeated request gets the same noise, or the server could average it away."""
    path, kept = node.folders.run / NOISY, None
    if path.exists():
        with failing_as(Problem.STATE_DAMAGED):
            kept, records = storage.load_records(path, Noisy)
    if not kept or (kept.fit_number, kept.step) != (request.fit_number, request.step):
        phase = _phase_of(request, reply)
        kept = Noisy(
            fit_number=request.fit_number,
            step=request.step,
            release=_release(request, phase),
        )
        records = _noisy(reply.records, phase, request.sigma)
        storage.save_records(path, kept, records, private=True)
    charge(node.folders.shared, kept.release, node.budget(request.settings))
    return records


def _masked(
    node: Node, request: TrainRequest, asked: RecordDict, reply: Reply
) -> RecordDict:
    phase, masking = _phase_of(request, reply), request.masking
    with secrets_of(node) as secrets:
        require(masking, "the request has no masks")
        assert masking
        terms, size = secrets.party.terms(masking.session), masking.size
        if terms.threshold <= node.least_peers:  # its policy may have changed
            raise SiteError(Problem.POLICY_PEERS)
        reply, secrets.release = downweighted(reply, phase.sums, masking.weight), None
        if request.settings.privacy.epsilon:
            require(
                terms.threshold == len(terms.sites), "the sum could lack some noise"
            )
            part = request.sigma / math.sqrt(terms.threshold)
            reply = replace(reply, records=_noisy(reply.records, phase, part))
            secrets.release = _release(request, phase) if phase.sums else None
            size = NOISY_SIZE
        tested = phase is CLOSING and not (node.data / MANIFEST).exists()
        weights = wire.unpacked(asked.array_records["weights"])
        layout = Layout(
            phase.sums, weights, len(terms.sites), size, len(request.classes), tested
        )
        parts = layout.parts(reply.records, reply.summary)
        words = layout.words(parts, reply.summary.samples)
        binding = layout.binding(parts, wire.question(asked))
        masked = secrets.party.mask(words, masking, binding)
    header = Masked(layout=layout.digest(parts))
    return wire.content(header, wire.array_records({MASKED: {"words": masked}}))
