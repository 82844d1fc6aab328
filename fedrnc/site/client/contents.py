"""Say what a deployed site's reply holds, for its log.

The words go to `fedrnc site` in the context, which takes them out. None leaves.
"""

import json
from collections.abc import Callable, Iterator

from flwr.app import ConfigRecord, Context, Message

from fedrnc.protocol import plain_words, wire
from fedrnc.protocol.messages import TrainRequest
from fedrnc.site.client.filters import Outgoing
from fedrnc.site.client.node import Node, simulated_nodes
from fedrnc.site.control.audit import CONTENTS, Contents, Item, header_items
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.catalogue import (
    build_method,
    generated_by,
    inherited_specs,
    parts_of,
    phases_of,
)
from fedrnc.strategies.interface.phase import PAIRED


def leave_in(context: Context, contents: Contents) -> None:
    """Leave the words where `fedrnc site` looks for them."""
    context.state[CONTENTS] = ConfigRecord({"json": contents.model_dump_json()})


def of_queries(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """Describe the header of every reply but a step's, as a mod of the ClientApp."""
    reply, kind = handle(message, context), message.metadata.message_type
    if not (simulated_nodes(context.node_config) or CONTENTS in context.state):
        header = json.loads(str(reply.content.config_records[wire.HEADER]["json"]))
        leave_in(context, Contents(header=header_items(kind, header)))
    return reply


def of_step(node: Node, state: SiteState, outgoing: Outgoing) -> Contents:
    """Describe a step's reply, as the filters have left it."""
    request, reply = outgoing.request, outgoing.beneath or outgoing.reply
    settings, words = request.settings, {"weights": plain_words.WEIGHTS}
    words[PAIRED] = plain_words.PAIRED
    for spec in reversed(inherited_specs(settings.method)):
        words |= spec.sends
    private = bool(settings.privacy.epsilon)
    blurred = set() if private else _blurred(request)
    return Contents(
        header=header_items("train", reply.summary.model_dump()),
        records={
            name: Item(
                words=str(words.get(name, "")),
                noise="budget" if private else "blur" if name in blurred else None,
            )
            for name in reply.records
        },
        method="+".join(parts_of(settings.method)),
        fit=request.fit_number,
        images=len(state.ledger.given),
        used=state.header.summary.samples or None,
        summands=outgoing.summands,
        budget=node.budget(settings) if private else None,
        cautions=[*_cautions(settings.method)],
    )


def _blurred(request: TrainRequest) -> set[str]:
    if not any(spec.blurs for spec in inherited_specs(request.settings.method)):
        return set()
    phases = phases_of(build_method(request.settings, request.architecture))
    phase = next(phase for phase in phases if phase.name == request.phase)
    return {name for name, how in phase.sums.items() if how.blur}


def _cautions(method: str) -> Iterator[str]:
    specs = inherited_specs(method)
    if any(spec.rebuilds_images for spec in specs):
        yield "This method's server rebuilds some of the site's images."
    if any(spec.shares_models for spec in specs):
        yield "This method passes the site's own model on to other sites."
    yield from (f"This method sends {what}." for what in generated_by(method))
