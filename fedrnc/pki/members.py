"""The authority's signed list of a federation's sites, which says who is a peer.

A certificate outlasts its site's removal, and this list does not. It comes to a site
in its key folder or from the server, and the site holds to the latest that it has seen.
"""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ValidationError

from fedrnc.base.errors import UserError
from fedrnc.storage import write_atomically

if TYPE_CHECKING:
    from fedrnc.pki.certificates import Key, PublicKey

MEMBERS = "members.json"


class Members(BaseModel, frozen=True):
    """The content of `members.json`."""

    serial: int  # rises with every change
    sites: dict[str, str]  # the digest of each one's key
    signature: str = ""

    @classmethod
    def issue(
        cls, serial: int, sites: dict[str, "PublicKey"], authority: "Key"
    ) -> Self:
        """Sign a list of these sites."""
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec

        digests = {name: key_digest(sites[name]) for name in sorted(sites)}
        signed = cls(serial=serial, sites=digests)._signed()
        signature = authority.sign(signed, ec.ECDSA(hashes.SHA384()))
        return cls(serial=serial, sites=digests, signature=signature.hex())

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Read the list in a folder, if it has one."""
        try:
            return cls.model_validate_json((folder / MEMBERS).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError as error:
            raise UserError(
                f"{folder / MEMBERS} is damaged; restore it from a copy"
            ) from error

    def save(self, folder: Path) -> None:
        """Write the list into a folder."""
        write_atomically(folder / MEMBERS, self.model_dump_json(indent=2).encode())

    def is_from_authority_of(self, keys: Path) -> bool:
        """Whether the authority of this key folder has signed it."""
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec

        from fedrnc.pki import certificates

        key = certificates.read(keys / "ca.crt").public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        try:
            signature = bytes.fromhex(self.signature)
            key.verify(signature, self._signed(), ec.ECDSA(hashes.SHA384()))
        except (InvalidSignature, ValueError):
            return False
        return True

    def _signed(self) -> bytes:
        return json.dumps(["fedrnc members", self.serial, self.sites]).encode()


def latest_members(keys: Path, state: Path, offered: Members | None = None) -> Members:
    """Return the latest authentic list that a site has, and keep it if it is new."""
    lists = filter(None, [Members.load(state), Members.load(keys), offered])
    if not (authentic := [one for one in lists if one.is_from_authority_of(keys)]):
        raise UserError(
            f"{keys} has no {MEMBERS}, and the server has sent none; run `fedrnc "
            "provision` again, and copy the server's key folder"
        )
    latest = max(authentic, key=lambda one: one.serial)
    if latest is offered:
        latest.save(state)
    return latest


def key_digest(key: "PublicKey") -> str:
    """Hash a public key's point."""
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    point = key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    return hashlib.sha256(point).hexdigest()
