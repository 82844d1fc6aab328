"""Flower's ClientApp: a message in, one step done, a reply out.

Flower's own SuperNode starts a new process for every message, so PyTorch is imported
only to join a run, and for a step that has yet to be done.
"""

import errno
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedrnc.base.errors import describe, full_disk_in
from fedrnc.base.memory import without_gc
from fedrnc.flower.codes import ErrorCode
from fedrnc.protocol import events, progress, wire
from fedrnc.protocol.messages import (
    JoinReply,
    JoinRequest,
    Problem,
    Request,
    Runtime,
    SecureSumRequest,
    SiteError,
    TrainRequest,
    problem_of,
)
from fedrnc.protocol.models import ModelRequest
from fedrnc.site.client import contents, filters, guard, models, trials
from fedrnc.site.client.node import Node, simulated_nodes

log = logging.getLogger(__name__)


def keep_details_here(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """Turn a failure into its code. Flower would send its text, file names and all."""
    try:
        with events.listening(
            progress.forward if _launched(context) else progress.show
        ):
            return handle(message, context)
    except Exception as error:
        log.exception("FedRNC could not answer %s", message.metadata.message_type)
        if (full := full_disk_in(error)) and _launched(context):  # by its owner
            events.print_json(events.Note(kind="warning", text=describe(full)))
        denied = getattr(error, "errno", 0) in (errno.EACCES, errno.EROFS)
        problem = problem_of(error, Problem.READ_ONLY if denied else Problem.OTHER)
        failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, problem.name)
        return Message(failure, reply_to=message)


app = ClientApp(mods=[keep_details_here, contents.of_queries])


@app.query("runtime")
def runtime(message: Message, context: Context) -> Message:
    """Tell the server how many nodes Flower simulates, or 0 in a deployment."""
    answer = Runtime(simulated=simulated_nodes(context.node_config))
    return Message(wire.content(answer, {}), reply_to=message)


@app.query("hello")
def join(message: Message, context: Context) -> Message:
    """Tell the server the site's name and its tasks."""
    request = wire.read_header(message, JoinRequest)
    node = Node.from_config(context.node_config, request)
    node = replace(node, scanned=_launched(context))
    try:
        admitted = guard.admitted(node, request)
        models.drop_forgotten(node, admitted)
        trials.make_room(node)
        answer = filters.introduction(node, admitted)
    except SiteError as error:
        log.error("FedRNC stays out of the run: %s", error.__cause__ or error)
        answer = JoinReply(name=node.name, tasks=[], problem=error.problem)
    return Message(wire.content(answer, {}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    """Do what the request asks, once: a repeat gets the stored reply."""
    request = wire.read_header(message, TrainRequest)
    node = Node.from_config(context.node_config, request)
    request = guard.admitted(node, request)
    with node.folders.locked():
        filters.admit_step(node, request)
        state = node.open_state(request)
        if (state.header.fit_number, state.header.step) < request.place:
            _import_torch()
            from fedrnc.site.client.step import take_step

            state = take_step(state, node, request, wire.read_records(message.content))
            node.save_state(state, request)
        outgoing = filters.Outgoing(request, message.content, state.reply)
        content = filters.filtered(node, outgoing)
    if not node.simulated:
        contents.leave_in(context, contents.of_step(node, state, outgoing))
    return Message(content, reply_to=message)


@app.query("secure")
def secure_sum(message: Message, context: Context) -> Message:
    """Help to unmask a secure sum, or to prepare one."""
    request = wire.read_header(message, SecureSumRequest)
    node = Node.from_config(context.node_config, request)
    request = guard.admitted(node, request)
    with node.folders.locked():
        answer = node.participant.answer(request, partial(node.pay, request.settings))
    return Message(wire.content(answer, {}), reply_to=message)


@app.query("models")
def take_models(message: Message, context: Context) -> Message:
    """Follow the server's offer of models, and tell it which are still to come."""
    request = wire.read_header(message, ModelRequest)
    node = Node.from_config(context.node_config, request)
    request = guard.admitted(node, request)
    answer = models.take_models(node, request, wire.read_records(message.content))
    return Message(wire.content(answer, {}), reply_to=message)


@app.query("tidy")
def end_trial(message: Message, context: Context) -> Message:
    """Erase the state of a trial that has ended."""
    request = wire.read_header(message, Request)
    trials.end(Node.from_config(context.node_config, request))
    return Message(wire.content(None, {}), reply_to=message)


def _launched(context: Context) -> bool:
    """Whether this node is one of a simulation that FedRNC itself has started."""
    return bool(simulated_nodes(context.node_config)) and "events" in context.run_config


@cache
def _import_torch() -> None:
    with without_gc():
        import torch  # noqa: F401
