"""The site's half of a round: load the state, do one step of the method, store it."""

import torch

from fedrnc.learning.devices import choose_device
from fedrnc.maths import Records
from fedrnc.protocol import Order, Problem, Reply, SiteError, failing_as
from fedrnc.sites.node import Node
from fedrnc.sites.own_data import OwnData
from fedrnc.sites.scorer import score_labels
from fedrnc.sites.site import Site
from fedrnc.sites.state import STATE, SiteState
from fedrnc.strategies.catalogue import build_method, sees_the_truth
from fedrnc.strategies.method import CLOSING
from fedrnc.strategies.site_tasks import SiteTasks


def take_step(node: Node, order: Order, received: Records) -> Reply:
    """Do what the order asks, once: a repeat gets the stored reply."""
    with node.locked():
        state = _load_state(node, order)
        if state.notes.step < order.step:
            _advance(state, node, order, received)
            state.save(node.state)
    return state.reply


def _load_state(node: Node, order: Order) -> SiteState:
    state = SiteState.new(node.name, order.run, order.settings.data.size)
    if (node.state / STATE).exists():
        with failing_as(Problem.STATE_DAMAGED):
            state = SiteState.load(node.state)
    notes = state.notes
    ours = notes.site == node.name and notes.run == order.run
    if not ours or notes.step < order.last_step:
        raise SiteError(Problem.STATE_LOST)
    if notes.step > order.step:
        raise SiteError(Problem.STATE_AHEAD)
    return state


def _advance(state: SiteState, node: Node, order: Order, received: Records) -> None:
    torch.set_num_threads(order.settings.threads)
    with failing_as(Problem.DEVICE):
        device = choose_device(node.device or order.settings.device)
    with failing_as(Problem.DATA):
        data = node.open_data(sees_the_truth(order.settings))
        truth = data.truth()
        if data.fingerprint(state.notes.begun) != state.notes.files:
            raise SiteError(Problem.STATE_LOST)
    method = build_method(order.settings, order.design)
    site = Site(state, order, received, device, private=isinstance(data, OwnData))
    state.notes.step, state.notes.classes = order.step, order.classes
    tasks = SiteTasks(state, site, data, method)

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
    state.notes.summary, state.sent = (
        reply.summary.model_copy(update=counts),
        reply.records,
    )
