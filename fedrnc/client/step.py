"""The site's half of a round: one step of the method."""

import torch

from fedrnc.client.judging import judge_all
from fedrnc.client.node import Node
from fedrnc.client.scorer import score_labels
from fedrnc.client.tasks import SiteTasks
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Records
from fedrnc.protocol.messages import Order, Problem, SiteError, failing_as
from fedrnc.sites.own_data import OwnData
from fedrnc.sites.plan import Kept
from fedrnc.sites.state import SiteState
from fedrnc.strategies.catalogue import build_method, phases_of
from fedrnc.strategies.checks import check_method
from fedrnc.strategies.interface.phase import CLOSING, Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import SAMPLES


def take_step(
    state: SiteState, node: Node, order: Order, received: Records
) -> SiteState:
    """Do what the order asks, and return the state, with the reply in it."""
    settings = order.settings
    torch.set_num_threads(settings.threads)
    with failing_as(Problem.DEVICE):
        device = choose_device(node.device or settings.device)
    if state.notes.edition != order.edition:  # only the features outlast starting over
        if state.samples:
            Kept.load(node.home.run).including(state).save(node.home.run)
        state = SiteState.new(node.name, order.run, settings.data.size)
    with failing_as(Problem.DATA):
        data = node.open_data(state, settings.method)
        truth = data.truth()
        if data.fingerprint(state.notes.begun) != state.notes.files:
            raise SiteError(Problem.STATE_LOST)
    private = isinstance(data, OwnData)
    with failing_as(Problem.UNSUITED):  # whatever the server has checked
        check_method(settings, own_data=private)
    method = build_method(settings, order.design)
    site, notes = Site(state, order, received, device, private), state.notes
    notes.edition, notes.step, notes.classes = order.edition, order.step, order.classes
    tasks = SiteTasks(state, site, data, method)

    phase = next(p for p in phases_of(method) if p.name == order.phase)
    tasks.reach(order.due)
    if phase.after_task:
        tasks.end()
    counts: dict[str, object] = {}
    if phase is CLOSING and isinstance(data, OwnData):
        counts = judge_all(site, data, method)
        if notes.begun == len(data.plan.outline.tasks):  # the state has all the others
            Kept.load(node.home.run).only(lambda one: one.kept).save(node.home.run)
    site.seed(order.task, order.phase, order.round)
    reply = phase.step(site)
    if not {*reply.records} <= {*phase.sends}:
        raise RuntimeError(f"{phase.name} would send a record it does not declare")

    counts["work"] = site.work
    counts["labels"] = (
        score_labels(state.ledger, truth, order.classes) if truth else None
    )
    if phase is CLOSING:
        counts["lost"] = state.ledger.lost_classes().tolist()
    if _weighs_by_samples(phase) and "samples" not in reply.summary.model_fields_set:
        # A plug-in's bare `Reply({"weights": ...})` must not count for nothing.
        counts["samples"] = len(state.ledger.clean)
    notes.summary, state.sent = reply.summary.model_copy(update=counts), reply.records
    return state


def _weighs_by_samples(phase: Phase) -> bool:
    return any(declared.weight == SAMPLES for declared in phase.sums.values())
