"""Grids on which chosen sites fail or misbehave."""

from flwr.app import Error, Message

from fedrnc.protocol import wire
from fedrnc.protocol.messages import SecureSumRequest
from tests.grid import DirectGrid, request_in

SECOND = 1010  # site-2's node


def kind_of(message):
    if message.metadata.message_type != "query.secure":
        return message.metadata.message_type
    request = wire.read_header(message, SecureSumRequest)
    return "confirm" if request.confirm else "unmask" if request.unmask else "deal"


def failing(node, when, sites=3):
    def intercept(message, answer):
        if message.metadata.dst_node_id in node and when(message):
            return Message(Error(0, "OTHER"), reply_to=message)
        return answer()

    return DirectGrid.simulating(sites, intercept=intercept)


def at_step(step):
    return lambda message: (order := request_in(message)) and order.step == step


BRISK = {"federation.deadline": 0.01, "federation.patience": 0}


def at_site_2(steps, act):
    """A grid on which `act(message, answer)` stands in for site-2 in these steps."""

    def intercept(message, answer):
        order = request_in(message)
        ours = grid.nodes[message.metadata.dst_node_id]["partition-id"] == 1
        return (
            act(message, answer) if ours and order and order.step in steps else answer()
        )

    grid = DirectGrid.simulating(intercept=intercept)
    return grid
