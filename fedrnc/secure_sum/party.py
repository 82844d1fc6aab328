"""A site's side of the secure sum of Bonawitz et al. (2017, Figure 4).

Each method is one of the paper's rounds. Whatever the server asks, a site masks one
value with its secrets, and gives out only one of the two secrets of any other site.
"""

import hashlib
import json
import os
from collections.abc import Callable

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from pydantic import BaseModel, ConfigDict, Field

from fedrnc.maths import Array
from fedrnc.secure_sum import masks, shamir
from fedrnc.secure_sum.messages import (
    Binary,
    Card,
    Deal,
    Invitation,
    Masking,
    Survivors,
    Terms,
    least_threshold,
)

NONCE = 12


class ProtocolError(Exception):
    """The server has asked for something that could unmask a site."""


def _secret() -> bytes:
    return os.urandom(32)


class Prepared(Binary):
    """The secrets of a sum for which nothing has been masked yet."""

    invitation: Invitation
    seed: bytes  # of the site's own mask
    key: bytes  # of its pairwise masks
    shares: bytes  # its own share of each


class Entered(Binary):
    """What is left once a value is masked: the shares of all sites' secrets."""

    invitation: Invitation
    shares: dict[str, bytes]  # by dealer: of its seed, then of its key
    survivors: list[str] | None = None  # the first list that the server has named


class Party(BaseModel):
    """A site's keys and secrets, and its steps in the protocol.

    It must be stored after each call, before anything is sent.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    channel: bytes = Field(default_factory=_secret)
    signing: bytes = Field(default_factory=_secret)
    sessions: set[str] = set()  # under an old name, old boxes could be replayed
    prepared: Prepared | None = None
    entered: Entered | None = None

    def card(self, peers: int) -> Card:
        signing = self._signer().public_key().public_bytes_raw()
        return Card(
            channel=masks.public_key(self.channel), signing=signing, peers=peers
        )

    def deal(self, invitation: Invitation) -> Deal:
        """Make a sum's secrets, and seal a share of them for each other site.

        This is AdvertiseKeys and ShareKeys. The cards must have been authenticated.
        """
        terms, sites = invitation.terms, invitation.terms.sites
        require(terms.session not in self.sessions, "the sum's name is not new")
        require(
            sorted(sites) == sorted(invitation.cards), "the sites are not the cards'"
        )
        require(self.name in sites, "this site is not among the sum's")
        require(
            max(least_threshold(len(sites)), 2) <= terms.threshold <= len(sites),
            "the threshold is not over two thirds of two sites or more",
        )
        seed, key = _secret(), _secret()
        halves = (shamir.split(s, len(sites), terms.threshold) for s in (seed, key))
        shares = {site: a + b for site, a, b in zip(sites, *halves, strict=True)}
        self.sessions.add(terms.session)
        self.prepared = Prepared(
            invitation=invitation, seed=seed, key=key, shares=shares.pop(self.name)
        )
        public, boxes, label = masks.public_key(key), {}, _labeller(terms)
        for site, share in shares.items():
            nonce, lock = os.urandom(NONCE), self._lock(invitation.cards[site])
            boxes[site] = nonce + lock.encrypt(
                nonce, share, label(self.name, site, public.hex())
            )
        return Deal(key=public, boxes=boxes)

    def terms(self, session: str) -> Terms:
        """Return the terms of the prepared sum, and refuse any other session."""
        require(
            self.prepared and self.prepared.invitation.terms.session == session,
            "the sum was not prepared, or its masks are used up",
        )
        assert self.prepared
        return self.prepared.invitation.terms

    def mask(self, values: Array, masking: Masking, question: bytes) -> Array:
        """Mask (words,) of uint64, which uses up the secrets.

        This is MaskedInputCollection.
        """
        terms, own = self.terms(masking.session), self.prepared
        assert own
        require(
            {*masking.dealt} <= {*terms.sites} - {self.name}, "a peer was not invited"
        )
        require(len(masking.dealt) + 1 >= terms.threshold, "too few sites have dealt")
        shares, label = {self.name: own.shares}, _labeller(terms)
        for site, (key, box) in masking.dealt.items():
            try:
                shares[site] = self._lock(own.invitation.cards[site]).decrypt(
                    box[:NONCE], box[NONCE:], label(site, self.name, key.hex())
                )
            except (InvalidTag, ValueError) as error:
                raise ProtocolError(f"what {site!r} dealt was altered") from error
        self.prepared = None
        self.entered = Entered(invitation=own.invitation, shares=shares)
        keys = {site: key for site, (key, _) in masking.dealt.items()}
        between = masks.pairwise(self.name, own.key, keys, question, len(values))
        masked: Array = values + masks.expanded(own.seed, len(values)) + between
        return masked

    def confirm(self, survivors: Survivors) -> bytes:
        """ConsistencyCheck: sign the one list of survivors that this site accepts."""
        return self._signer().sign(_statement(self._settled(survivors)))

    def unmask(self, survivors: Survivors) -> dict[str, bytes]:
        """Unmasking: a share of each survivor's seed, and of each other site's key.

        If no site dropped out, no key is given away, so no signature is needed.
        """
        entered = self._settled(survivors)
        if len(survivors.sites) < len(entered.shares):
            signers, cards = survivors.signatures, entered.invitation.cards
            require(
                {*signers} <= {*survivors.sites}
                and len(signers) >= entered.invitation.terms.threshold,
                "too few survivors have confirmed who dropped out",
            )
            statement = _statement(entered)
            for site, signature in signers.items():
                key = ed25519.Ed25519PublicKey.from_public_bytes(cards[site].signing)
                try:
                    key.verify(signature, statement)
                except InvalidSignature as error:
                    raise ProtocolError(f"{site!r} was told otherwise") from error
        return {
            site: both[: shamir.SHARE]
            if site in survivors.sites
            else both[shamir.SHARE :]
            for site, both in entered.shares.items()
        }

    def _settled(self, survivors: Survivors) -> Entered:
        entered, sites = self.entered, sorted({*survivors.sites})
        require(
            entered and entered.invitation.terms.session == survivors.session,
            "this site has masked nothing for that sum",
        )
        assert entered
        require(
            self.name in sites
            and len(sites) == len(survivors.sites)
            and {*sites} <= {*entered.shares},
            "the survivors are not among the sum's sites",
        )
        require(len(sites) >= entered.invitation.terms.threshold, "too few survive")
        require(entered.survivors in (None, sites), "other survivors were named before")
        self.entered = entered.model_copy(update={"survivors": sites})
        return self.entered

    def _lock(self, card: Card) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(masks.agreed(self.channel, card.channel, b"fedrnc box"))

    def _signer(self) -> ed25519.Ed25519PrivateKey:
        return ed25519.Ed25519PrivateKey.from_private_bytes(self.signing)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ProtocolError(otherwise)


def _labeller(terms: Terms) -> Callable[..., bytes]:
    """Makes what a box or a signature vouches for: the terms, and some more."""
    start = hashlib.sha256(terms.model_dump_json().encode()).digest()
    return lambda *more: start + json.dumps(more).encode()


def _statement(entered: Entered) -> bytes:
    label = _labeller(entered.invitation.terms)
    return label(sorted(entered.shares), entered.survivors)
