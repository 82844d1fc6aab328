"""The masks of Bonawitz et al. (2017), and how the server takes them off a total.

A site adds a mask of its own, and one for each other site, which that site subtracts.
All arithmetic is on 64-bit words, and wraps round.
"""

from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric import x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedrnc.maths import Array
from fedrnc.secure_sum import shamir
from fedrnc.secure_sum.messages import Unmasking


def public_key(private: bytes) -> bytes:
    key = x25519.X25519PrivateKey.from_private_bytes(private)
    return key.public_key().public_bytes_raw()


def agreed(private: bytes, public: bytes, purpose: bytes) -> bytes:
    """A key that only the owners of the two X25519 keys can make."""
    ours = x25519.X25519PrivateKey.from_private_bytes(private)
    shared = ours.exchange(x25519.X25519PublicKey.from_public_bytes(public))
    return HKDF(SHA256(), 32, salt=None, info=purpose).derive(shared)


def expanded(seed: bytes, words: int) -> Array:
    """(words,) of ChaCha20's stream. No seed is used twice, so the nonce is zero."""
    stream = Cipher(algorithms.ChaCha20(seed, bytes(16)), None).encryptor()
    return np.frombuffer(stream.update(bytes(8 * words)), "<u8")


def pairwise(
    name: str, private: bytes, others: Mapping[str, bytes], question: bytes, words: int
) -> Array:
    """(words,): what one site adds for the `others`, whose public keys these are.

    Two sites' masks cancel only if they were asked the same `question` (Pasquini et
    al., 2022).
    """
    total = np.zeros(words, np.uint64)
    for other, public in others.items():
        mask = expanded(agreed(private, public, b"fedrnc mask" + question), words)
        (np.add if name < other else np.subtract)(total, mask, out=total)
    return total


def unmasked(
    total: Array, held: Unmasking, shares: Mapping[str, Mapping[str, bytes]]
) -> Array:
    """The sum of the survivors' values, from that of their masked ones, (words,).

    `shares` are by holder, then by dealer.
    """
    terms = held.terms
    holders = {terms.sites.index(site): site for site in [*shares][: terms.threshold]}
    theirs, total = {site: held.keys[site] for site in held.survivors}, total.copy()
    for dealer in held.keys:
        secret = shamir.join({i: shares[site][dealer] for i, site in holders.items()})
        if dealer in theirs:
            total -= expanded(secret, len(total))
        else:
            total += pairwise(dealer, secret, theirs, held.question, len(total))
    return total
