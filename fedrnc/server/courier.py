"""Bring the sites' stores of models in line with the server's."""

from collections.abc import Iterator
from pathlib import Path

from flwr.app import ArrayRecord, Message

from fedrnc import storage
from fedrnc.base.errors import UserError, describe
from fedrnc.model_store.network import ModelHeader
from fedrnc.model_store.store import Catalogue, ModelStore
from fedrnc.protocol import wire
from fedrnc.protocol.events import warn
from fedrnc.protocol.messages import NoAnswerError
from fedrnc.protocol.models import ModelReply, ModelRequest, Offer
from fedrnc.server.roster import Roster


class Courier:
    """Offers each connected site its models, and sends those that it lacks.

    A site that fails gets them at the next delivery, so nothing here ends a run.
    """

    def __init__(self, roster: Roster, folder: Path) -> None:
        self.roster, self.store = roster, ModelStore(folder)
        self._told: dict[str, Offer] = {}

    def deliver(self) -> None:
        """Serve the sites that have joined, unless they have just been served."""
        state = self.roster.state
        if not (state.own_data and self.store.exists()):
            return
        with self.store.changing() as catalogue:
            catalogue.told = {site: catalogue.told.get(site) for site in state.members}
            catalogue.left_out = sorted(state.settings.federation.removed)
        offers = {site: catalogue.offer(site) for site in self.roster.names.values()}
        offers = {s: offer for s, offer in offers.items() if self._told.get(s) != offer}
        wanted = self._send(catalogue, offers, None)
        numbers = {number for lacking in wanted.values() for number in lacking}
        for number in sorted(numbers, key=lambda n: (n != catalogue.in_use, -n)):
            due = {s: offers[s] for s, lacking in wanted.items() if number in lacking}
            answered = self._send(catalogue, due, number)
            wanted = {s: n for s, n in wanted.items() if s not in due} | answered
        served = {site: offers[site] for site, lacking in wanted.items() if not lacking}
        self._told |= served
        with self.store.changing() as catalogue:
            catalogue.told |= served

    def _send(
        self, catalogue: Catalogue, offers: dict[str, Offer], number: int | None
    ) -> dict[str, set[int]]:
        """Make these offers, with a model if any. Returns what each site lacks."""
        dispatcher, records = self.roster.dispatcher, dict[str, ArrayRecord]()
        nodes = {site: node for node, site in self.roster.names.items()}
        try:
            if number:
                arrays = storage.load(self.store.file(number), ModelHeader)[1]
                records["model"] = wire.packed(arrays)
        except (UserError, FileNotFoundError) as error:
            warn(f"model {number} cannot be sent: {describe(error)}")
            return {}

        def messages() -> Iterator[Message]:
            for site, offer in offers.items():
                request = ModelRequest(
                    **dict(self.roster.request),
                    offer=offer,
                    model=catalogue.find(number),
                )
                content = wire.content(request, records)
                yield dispatcher.message(nodes[site], "query.models", content)

        wanted = {}
        for site, reply in zip(offers, dispatcher.exchange(messages()), strict=True):
            try:
                lacking = wire.read_header(reply, ModelReply).wanted
                wanted[site] = {*lacking} & {*offers[site].digests}
            except NoAnswerError as reason:
                warn(f"{site} gets its models at the next resume: {reason}", site)
        return wanted
