"""The site's half of a round: load the state, do one step of the method, store it."""

from pathlib import Path

import torch
from filelock import FileLock

from fedrnc.data_prep.shards import Shard
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Array, Records
from fedrnc.protocol import Order, Problem, Reply, SiteError, failing_as
from fedrnc.sites.node import Node
from fedrnc.sites.scorer import score_labels
from fedrnc.sites.site import Site
from fedrnc.sites.state import STATE, SiteState
from fedrnc.strategies.catalogue import build_method, sees_the_truth
from fedrnc.strategies.method import CLOSING, Method


def take_step(node: Node, order: Order, received: Records) -> Reply:
    """Do what the order asks, once: a repeat gets the stored reply."""
    folder = node.state_of(order.run)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # a late step may still be running
        state = _load_state(folder, node, order)
        if state.notes.step < order.step:
            _advance(state, node, order, received)
            state.save(folder)
    return state.reply


def _load_state(folder: Path, node: Node, order: Order) -> SiteState:
    state = SiteState.new(node.name, order.run, order.settings.data.size)
    if (folder / STATE).exists():
        with failing_as(Problem.STATE_DAMAGED):
            state = SiteState.load(folder)
    notes = state.notes
    if (notes.site, notes.run) != (
        node.name,
        order.run,
    ) or notes.step < order.last_step:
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
    method, notes = build_method(order.settings), state.notes
    site = Site(state, order, received, device)
    tasks = _Tasks(state, site, data, method, order.classes)

    tasks.reopen()
    while notes.begun < order.due:  # more than once after missing a whole task
        tasks.end()
        tasks.begin()
    if order.phase == CLOSING.name:
        tasks.end()
    phase = next(p for p in (*method.phases(), CLOSING) if p.name == order.phase)
    site.seed(order.task, order.phase, order.round)
    reply = phase.step(site)

    if not {*reply.records} <= {*phase.sends}:
        raise RuntimeError(f"{phase.name} would send a record it does not declare")
    with failing_as(Problem.DATA):
        labels = score_labels(state.ledger, data.truth(), order.classes)
    notes.summary = reply.summary.model_copy(
        update={"work": site.work, "labels": labels}
    )
    notes.step, notes.classes, state.sent = order.step, order.classes, reply.records


class _Tasks:
    """Moves a site through its own tasks, in order."""

    def __init__(
        self,
        state: SiteState,
        site: Site,
        data: Shard,
        method: Method,
        table: list[str],
    ) -> None:
        self.state, self.site, self.data = state, site, data
        self.method, self.table = method, table

    def reopen(self) -> None:
        if self.state.notes.open:
            self._hold(self.state.notes.begun - 1)

    def begin(self) -> None:
        notes = self.state.notes
        rows = self.state.ledger.append(notes.begun, self._hold(notes.begun))
        self.site.seed("begin", notes.begun)
        self.method.begin_task(self.site, rows)
        notes.begun, notes.open = notes.begun + 1, True

    def end(self) -> None:
        notes = self.state.notes
        if notes.open:
            self.site.seed("end", notes.begun - 1)
            keep = self.method.remember(self.site, self.site.settings.buffer.size)
            self.state.buffer, notes.open = self.site.trim(keep), False

    def _hold(self, task: int) -> Array:
        with failing_as(Problem.DATA):
            samples = self.data.read(task)
        self.site.hold(samples.images)
        return samples.labels_in(self.table)
