"""What the server and the sites say to each other about a secure sum."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_SITES = 500  # in one sum: a site's work grows with the square of their number

Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Short = Annotated[bytes, Field(max_length=128)]


def least_threshold(sites: int) -> int:
    """Return ⌊2n/3⌋ + 1, which allows for a server with under a third of the sites."""
    return 2 * sites // 3 + 1


class Binary(BaseModel):
    """A frozen part of a message, whose bytes travel as base64."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )


class Card(Binary):
    """A site's public keys for one run."""

    channel: Key  # X25519, for what it tells other sites through the server
    signing: Key  # Ed25519
    peers: int = Field(ge=1)  # the fewest other sites with which it enters a sum
    signature: Short = b""  # by its provisioned key; a simulated site has none
    certificate: Annotated[bytes, Field(max_length=4096)] = b""  # the server adds it


class Terms(Binary):
    """One sum. Its secrets are made for it alone."""

    session: str = Field(max_length=32)
    sites: list[str] = Field(max_length=MAX_SITES)
    threshold: int  # how many sites must be in it, and must help to unmask it


class Invitation(Binary):
    """The server asks a site to share its secrets for a sum."""

    terms: Terms
    cards: dict[str, Card]


class Deal(Binary):
    """The public key of a site's pairwise masks, and its shares, sealed for others."""

    key: Key
    boxes: dict[str, Short]


class Masking(Binary):
    """The part of a request that says how to mask the reply."""

    session: str
    dealt: dict[str, tuple[Key, Short]]  # by each other site: its key, and its box
    size: int = Field(ge=1, lt=2**53)  # the most samples that a site may have
    weight: float = Field(gt=0, le=1)  # below 1, by `federation.max-share`


class Masked(Binary):
    """The header of a masked reply."""

    layout: str = Field(max_length=64)  # a digest of its records' shapes and types


class Survivors(Binary):
    """The sites whose masked replies are in the sum."""

    session: str
    sites: list[str]
    signatures: dict[str, Short] = {}  # of that list, if it lacks a site


class Answer(Binary):
    """A site's part in each thing that a `Request` asks for."""

    signature: Short | None = None
    shares: dict[str, Short] | None = None
    deal: Deal | None = None


class Unmasking(Binary):
    """What the server stores beside a masked total. It is never sent."""

    terms: Terms
    size: int
    question: bytes
    keys: dict[str, bytes]  # of all sites that dealt
    survivors: list[str]
    left_out: dict[str, str]
