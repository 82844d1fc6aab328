"""Take the server's models into the site's store, once they are checked."""

from functools import partial

from fedrnc import storage
from fedrnc.maths import Arrays, Records
from fedrnc.model_store.store import ModelStore, Save
from fedrnc.protocol.messages import Problem, Request, SiteError, failing_as
from fedrnc.protocol.models import ModelInfo, ModelReply, ModelRequest
from fedrnc.site.client.node import Node
from fedrnc.site.store.plan import PLAN, PlanOutline
from fedrnc.site.store.predictions import Predictions


def take_models(node: Node, request: ModelRequest, received: Records) -> ModelReply:
    """Follow the offer, and store the model that came with it, if one did."""
    info, offer = request.model, request.offer
    if not storage.exists(node.folders.run / PLAN, PlanOutline):
        raise SiteError(Problem.STATE_LOST)  # it has not joined this run
    if {*received} != ({"model"} if info else set()):
        raise SiteError(Problem.RECORDS)
    arrival = None
    if info:
        if offer.digests.get(info.number) != info.digest() or info.run != request.run:
            raise SiteError(Problem.RECORDS)
        arrival = info, _checked(request, info, received["model"])
    with failing_as(Problem.STATE_DAMAGED):
        store = ModelStore(node.folders.run)
        wanted = store.follow(node.name, request.run, offer, arrival)
        if not wanted:
            _await_no_model(node)
    return ModelReply(wanted=wanted)


def _await_no_model(node: Node) -> None:
    """Let the next fit drop the records of all models that the site lacks now."""
    with node.folders.locked():
        if (past := Predictions.load(node.folders.run)).losses.awaited:
            past.losses.awaited.clear()
            past.save(node.folders.run)


def drop_forgotten(node: Node, request: Request) -> None:
    """Erase the models of forgotten sites now, whatever becomes of the run."""
    if forgotten := request.settings.federation.forgotten:
        with failing_as(Problem.STATE_DAMAGED):
            ModelStore(node.folders.run).forget(forgotten)


def _checked(request: ModelRequest, info: ModelInfo, arrays: Arrays) -> Save:
    """Refuse all but a working model of this run. Its header is the site's own."""
    from fedrnc.model_store.network import ModelHeader, is_sound

    header = ModelHeader.in_run(request.architecture, request.settings, info)
    with failing_as(Problem.MODEL):
        if not is_sound(header, arrays):
            raise SiteError(Problem.RECORDS)
    return partial(storage.save, header=header, arrays=arrays, private=True)
