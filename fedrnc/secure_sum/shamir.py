"""Shamir's secret sharing (1979), for secrets of 32 bytes."""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

PRIME = 2**256 + 297  # the first above any secret
SHARE = 33  # bytes


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """A share for each holder. Fewer than `threshold` say nothing of the secret."""
    terms = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]

    def at(x: int) -> int:
        value = 0
        for term in (*terms, int.from_bytes(secret)):
            value = (value * x + term) % PRIME
        return value

    return [at(holder + 1).to_bytes(SHARE) for holder in range(holders)]


def join(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from enough shares by their holders' numbers."""
    parts = zip(_weights(tuple(shares)), shares.values(), strict=True)
    secret = sum(weight * int.from_bytes(share) for weight, share in parts) % PRIME
    return secret.to_bytes(SHARE)[1:]


@lru_cache(maxsize=1)
def _weights(holders: tuple[int, ...]) -> list[int]:
    """Compute Lagrange's weights for the value at zero."""
    return [
        math.prod(other + 1 for other in holders if other != own)
        * pow(math.prod(other - own for other in holders if other != own), -1, PRIME)
        % PRIME
        for own in holders
    ]
