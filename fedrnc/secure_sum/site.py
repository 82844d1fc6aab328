"""A site's keys and secrets for secure sums, on its disk between two messages."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel

from fedrnc import storage
from fedrnc.pki import identity
from fedrnc.protocol.messages import Problem, SecureSumRequest, SiteError, failing_as
from fedrnc.secure_sum.messages import Answer, Card, Deal, Invitation
from fedrnc.secure_sum.party import Party, ProtocolError
from fedrnc.site.client.node import Node
from fedrnc.site.control.budget import Release, charge

SECRETS = "secrets.safetensors"


class Secrets(BaseModel):
    party: Party
    release: Release | None = None  # what the last masked value costs if it is unmasked


@contextmanager
def secrets_of(node: Node) -> Iterator[Secrets]:
    """They are stored as the block ends, so use nothing that it made before then."""
    path, secrets = node.folders.run / SECRETS, Secrets(party=Party(name=node.name))
    if path.exists():
        with failing_as(Problem.STATE_DAMAGED):
            secrets = storage.load(path, Secrets)[0]
    try:
        yield secrets
    except ProtocolError as error:
        raise SiteError(Problem.PROTOCOL) from error
    storage.save(path, secrets, {}, private=True)


def card_of(node: Node, run: str) -> Card:
    """The site's public keys for this run, signed by its provisioned key."""
    with secrets_of(node) as secrets:
        card = secrets.party.card(node.least_peers)
    if node.simulated:
        return card
    if node.keys is None:
        raise SiteError(Problem.KEYS)
    with failing_as(Problem.KEYS):
        signature = identity.sign(node.keys, _signed(card, node.name, run))
    return card.model_copy(update={"signature": signature})


def answer(node: Node, request: SecureSumRequest) -> Answer:
    """Do each part of a request. Refusing the next sum does not hold up this one."""
    signature = shares = deal = None
    with secrets_of(node) as secrets:
        if request.confirm:
            signature = secrets.party.confirm(request.confirm)
        if request.unmask:
            shares = secrets.party.unmask(request.unmask)
            if secrets.release:  # such a sum cannot be unmasked without this site
                charge(
                    node.folders.shared, secrets.release, node.budget(request.settings)
                )
        if request.invitation:
            try:
                deal = _deal(node, secrets.party, request.invitation, request.run)
            except (SiteError, ProtocolError):
                if not request.unmask:
                    raise
    return Answer(signature=signature, shares=shares, deal=deal)


def _deal(node: Node, party: Party, invitation: Invitation, run: str) -> Deal:
    if invitation.terms.threshold <= node.least_peers:
        raise SiteError(Problem.POLICY_PEERS)
    if not node.simulated:
        if node.keys is None:
            raise SiteError(Problem.KEYS)
        with failing_as(Problem.STRANGER):
            for site, card in invitation.cards.items():
                signed = _signed(card, site, run)
                identity.verify(
                    node.keys, site, card.certificate, card.signature, signed
                )
    return party.deal(invitation)


def _signed(card: Card, site: str, run: str) -> bytes:
    keys = card.channel.hex(), card.signing.hex()
    return json.dumps(["fedrnc card", run, site, *keys]).encode()
