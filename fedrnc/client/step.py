"""The site's half of a round: one step of the method."""

import torch

from fedrnc.client.node import Node
from fedrnc.client.scorer import score_labels
from fedrnc.client.tasks import SiteTasks
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Records
from fedrnc.protocol.messages import Order, Problem, SiteError, failing_as
from fedrnc.sites.own_data import OwnData
from fedrnc.sites.state import SiteState
from fedrnc.strategies.catalogue import build_method, seeded_for, sees_the_truth
from fedrnc.strategies.checks import check_method
from fedrnc.strategies.interface.phase import CLOSING, Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import SAMPLES


def take_step(state: SiteState, node: Node, order: Order, received: Records) -> None:
    """Do what the order asks, and leave the reply in the state."""
    torch.set_num_threads(order.settings.threads)
    with failing_as(Problem.DEVICE):
        device = choose_device(node.device or order.settings.device)
    with failing_as(Problem.DATA):
        data = node.open_data(sees_the_truth(order.settings.method))
        truth = data.truth()
        if data.fingerprint(state.notes.begun) != state.notes.files:
            raise SiteError(Problem.STATE_LOST)
    private = isinstance(data, OwnData)
    with failing_as(Problem.UNSUITED):  # whatever the server has checked
        check_method(order.settings, own_data=private)
    method = build_method(order.settings, order.design)
    site = Site(state, order, received, device, private)
    state.notes.step, state.notes.classes = order.step, order.classes
    tasks = SiteTasks(state, site, data, method)

    with seeded_for(order.settings, "phases"):  # as at the server
        phase = next(p for p in (*method.phases(), CLOSING) if p.name == order.phase)
    tasks.reach(order.due)
    if phase.after_task:
        tasks.end()
    held_out = []
    if phase is CLOSING and isinstance(data, OwnData):
        held_out = tasks.judge_all(data)
    site.seed(order.task, order.phase, order.round)
    reply = phase.step(site)
    if not {*reply.records} <= {*phase.sends}:
        raise RuntimeError(f"{phase.name} would send a record it does not declare")

    labels = score_labels(state.ledger, truth, order.classes) if truth else None
    counts = {"work": site.work, "labels": labels, "held_out": held_out}
    if phase is CLOSING:
        counts["lost"] = state.ledger.lost_classes().tolist()
    if _weighs_by_samples(phase) and "samples" not in reply.summary.model_fields_set:
        # A plug-in's bare `Reply({"weights": ...})` must not count for nothing.
        counts["samples"] = len(state.ledger.clean)
    state.notes.summary = reply.summary.model_copy(update=counts)
    state.sent = reply.records


def _weighs_by_samples(phase: Phase) -> bool:
    return any(declared.weight == SAMPLES for declared in phase.sums.values())
