"""A site's keys and secrets for secure sums, on its disk between two messages."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from fedrnc import storage
from fedrnc.pki import identity
from fedrnc.pki.members import Members, latest_members
from fedrnc.protocol.messages import Problem, SecureSumRequest, SiteError, failing_as
from fedrnc.secure_sum.messages import Answer, Card, Deal, Invitation, Terms
from fedrnc.secure_sum.party import Party, ProtocolError
from fedrnc.site.control.budget import Release

SECRETS = "secrets.safetensors"


class Secrets(BaseModel):
    party: Party
    release: Release | None = None  # what the last masked value costs if it is unmasked


@dataclass(frozen=True)
class Participant:
    """A site's end of the protocol. A simulated one signs and verifies nothing."""

    name: str
    folder: Path  # of the run's state
    simulated: bool
    keys: Path | None  # its key folder
    min_peers: int | None  # the fewest other sites with which it enters a sum
    shared: Path  # the state of all its runs

    @contextmanager
    def secrets(self) -> Iterator[Secrets]:
        """Open its secrets. They are stored as the block ends: send nothing before."""
        path, secrets = self.folder / SECRETS, Secrets(party=Party(name=self.name))
        if storage.exists(path, Secrets):
            with failing_as(Problem.STATE_DAMAGED):
                secrets = storage.load(path, Secrets)[0]
        try:
            yield secrets
        except ProtocolError as error:
            raise SiteError(Problem.PROTOCOL) from error
        storage.save(path, secrets, {}, private=True)

    def card(self, run: str, members: str) -> Card:
        """Return its signed keys for this run, and note the server's list of sites."""
        if members and not self.simulated:
            self._members(Members.model_validate_json(members))
        with self.secrets() as secrets:
            card = secrets.party.card(self._least_peers)
        if self.simulated:
            return card
        with failing_as(Problem.KEYS):
            signature = identity.sign(self._keys, _signed(card, self.name, run))
        return card.model_copy(update={"signature": signature})

    def check_terms(self, terms: Terms) -> None:
        """Refuse a sum that too few sites could unmask."""
        if terms.threshold <= self._least_peers:
            raise SiteError(Problem.POLICY_PEERS)

    def answer(
        self, request: SecureSumRequest, pay: Callable[[Release], None]
    ) -> Answer:
        """Do each part of a request. Refusing the next sum never holds up this one."""
        signature = shares = deal = None
        with self.secrets() as secrets:
            if request.confirm:
                signature = secrets.party.confirm(request.confirm)
            if request.unmask:
                shares = secrets.party.unmask(request.unmask)
                if secrets.release:  # such a sum cannot be unmasked without this site
                    pay(secrets.release)
            if request.invitation:
                try:
                    deal = self._deal(secrets.party, request.invitation, request.run)
                except (SiteError, ProtocolError):
                    if not request.unmask:
                        raise
        return Answer(signature=signature, shares=shares, deal=deal)

    @property
    def _keys(self) -> Path:
        if self.keys is None:
            raise SiteError(Problem.KEYS)
        return self.keys

    def _members(self, offered: Members | None = None) -> Members:
        with failing_as(Problem.KEYS):
            return latest_members(self._keys, self.shared, offered)

    @property
    def _least_peers(self) -> int:
        """Return the fewest other sites with which this one enters a sum.

        With a single peer, that one can take its own part out of the total.
        """
        if self.min_peers or self.simulated:
            return self.min_peers or 1
        return 2 if len(self._members().sites) > 2 else 1

    def _deal(self, party: Party, invitation: Invitation, run: str) -> Deal:
        self.check_terms(invitation.terms)
        if self.simulated:
            return party.deal(invitation)
        members = self._members()
        for site, card in invitation.cards.items():
            with failing_as(Problem.STRANGER):
                signed = _signed(card, site, run)
                identity.verify(
                    self._keys, members, site, card.certificate, card.signature, signed
                )
        return party.deal(invitation)


def _signed(card: Card, site: str, run: str) -> bytes:
    keys = card.channel.hex(), card.signing.hex()
    return json.dumps(["fedrnc card", run, site, *keys]).encode()
