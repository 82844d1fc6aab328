"""Flower's ClientApp: a message in, one step done, a reply out.

A deployed site starts a new process for every message, so PyTorch is imported only by
the handler that trains.
"""

import errno
import logging

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fedrnc import wire
from fedrnc.protocol import (
    Greeting,
    Order,
    Problem,
    Runtime,
    problem_of,
)
from fedrnc.sites.node import Node, simulated_nodes
from fedrnc.strategies.catalogue import sees_the_truth

log = logging.getLogger(__name__)


def keep_details_here(
    message: Message, context: Context, handle: ClientAppCallable
) -> Message:
    """Flower would send an exception's text to the server, file names and all."""
    try:
        return handle(message, context)
    except Exception as error:
        log.exception("FedRNC could not answer %s", message.metadata.message_type)
        denied = getattr(error, "errno", 0) in (errno.EACCES, errno.EROFS)
        problem = problem_of(error, Problem.READ_ONLY if denied else Problem.OTHER)
        failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, problem.name)
        return Message(failure, reply_to=message)


app = ClientApp(mods=[keep_details_here])


@app.query("runtime")
def runtime(message: Message, context: Context) -> Message:
    answer = Runtime(simulated=simulated_nodes(context.node_config))
    return Message(wire.content(answer, {}), reply_to=message)


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    greeting = wire.read_header(message, Greeting)
    node = Node.from_config(context.node_config, greeting)
    answer = node.introduce(greeting, sees_the_truth(greeting.settings))
    return Message(wire.content(answer, {}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    from fedrnc.strategies.site_step import take_step

    order = wire.read_header(message, Order)
    node = Node.from_config(context.node_config, order)
    reply = take_step(node, order, wire.read_records(message.content))
    content = wire.content(reply.summary, wire.array_records(reply.records))
    return Message(content, reply_to=message)
