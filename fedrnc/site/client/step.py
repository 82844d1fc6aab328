"""The site's half of a round: one step of the method."""

from pathlib import Path

import torch

from fedrnc.base.memory import gc_paused
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Records
from fedrnc.maths.head import lasting
from fedrnc.protocol.messages import Problem, SiteError, TrainRequest, failing_as
from fedrnc.site.client.inbound import check_received
from fedrnc.site.client.lifecycle import lifecycle_for
from fedrnc.site.client.node import Node
from fedrnc.site.client.pairing import pair_answers
from fedrnc.site.client.scorer import score_labels
from fedrnc.site.store.plan import RetainedSamples
from fedrnc.site.store.state import SiteState
from fedrnc.storage import Table
from fedrnc.strategies.catalogue import build_method, phases_of
from fedrnc.strategies.checks import check_method
from fedrnc.strategies.interface.phase import CLOSING, PAIRING, Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import SAMPLES


def take_step(
    state: SiteState, node: Node, request: TrainRequest, received: Records
) -> SiteState:
    """Do what the request asks, and return the state, with the reply in it."""
    settings, source = request.settings, node.source
    torch.set_num_threads(settings.threads)
    with failing_as(Problem.DEVICE):
        device = choose_device(node.device or settings.device)
    with failing_as(Problem.UNSUITED):  # whatever the server has checked
        check_method(settings, own_data=source.own)
    method = build_method(settings, request.architecture)
    phase = next(p for p in phases_of(method) if p.name == request.phase)
    with failing_as(Problem.MODEL):
        check_received(received, request, phase)

    last_fit = state if state.header.fit_number != request.fit_number else None
    if last_fit:  # only the features, the verdicts and any lesson outlast a fit
        state = SiteState.new(node.name, request.run, settings.data.size)
        state.stored = lasting(last_fit.stored)
    elif isinstance(features := state.by_row.get("features"), Table):
        features.trust()  # they were checked as this fit took them up
    with failing_as(Problem.DATA):
        data = source.open(state, settings)
        truth = data.truth()
        if data.fingerprint(state.header.begun) != state.header.files:
            raise SiteError(Problem.STATE_LOST)
    site = Site(state, request, received, device, source.own, node.secret(settings))
    header = state.header
    (header.fit_number, header.step), header.classes = request.place, request.classes
    kind, run = lifecycle_for(settings.method), node.folders.run
    lifecycle = kind(state, site, data, method, run, last_fit)
    lifecycle.reach(request.due)
    if last_fit and last_fit.samples:
        _retain(last_fit, state, run)
        state.inherit_verdicts(last_fit)
        last_fit.forget_samples()
    if phase.after_task:
        lifecycle.end()
    counts: dict[str, object] = {}
    if phase is CLOSING:
        counts = source.close_task(lifecycle) | source.compare(lifecycle, request)
    site.seed(request.task, request.phase, request.round)
    if node.comparison and phase is PAIRING:
        reply = pair_answers(lifecycle, node.comparison)
    else:
        reply = phase.step(site)
    if not {*reply.records} <= {*phase.sends}:
        raise RuntimeError(f"{phase.name} would send a record it does not declare")

    counts["work"] = site.work
    counts["labels"] = (
        score_labels(state.ledger, truth, request.classes) if truth else None
    )
    if phase is CLOSING:
        counts["lost"] = state.ledger.lost_classes().tolist()
    if _weighs_by_samples(phase) and "samples" not in reply.summary.model_fields_set:
        # A plug-in's bare `Reply({"weights": ...})` must not count for nothing.
        counts["samples"] = len(state.ledger.clean)
    header.summary, state.sent = reply.summary.model_copy(update=counts), reply.records
    return state


@gc_paused()
def _retain(last_fit: SiteState, state: SiteState, run: Path) -> None:
    """Put aside what the last fit has of the tasks that are yet to be begun again."""
    begun = {sample[:2] for sample in state.samples}
    if any(one.file and one[:2] not in begun for one in last_fit.samples):
        kept = RetainedSamples.load(run)
        begun -= {sample[:2] for sample in kept.samples}
        kept.including(last_fit).only(lambda one: one[:2] not in begun).save(run)


def _weighs_by_samples(phase: Phase) -> bool:
    return any(declared.weight == SAMPLES for declared in phase.sums.values())
