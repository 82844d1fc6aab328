"""All that a server needs to admit sites: the signed list, and their certificates."""

from datetime import datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import BaseModel

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.pki import certificates, expiry
from fedrnc.pki.certificates import PublicKey
from fedrnc.pki.keys import site_of
from fedrnc.pki.members import Members, key_digest


class SiteList(BaseModel, frozen=True):
    """It holds no secret and is signed throughout, so anyone may carry it."""

    members: Members
    issued: dict[str, str]  # each site's certificate, as PEM

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a server's key folder. Files of sites that were removed do not count."""
        if not (members := Members.load(folder)):
            raise UserError(
                f"{folder} has no list of all its sites; {expiry.AT_SERVER}"
            )
        files = {site_of(path): path for path in folder.glob("sites/*.crt")}
        if lacking := sorted(members.sites.keys() - files):
            raise UserError(
                f"{folder} has no certificate for {abridged(lacking)}; "
                + expiry.AT_SERVER
            )
        issued = {name: certificates.read(files[name]) for name in members.sites}
        pem = {n: one.public_bytes(Encoding.PEM).decode() for n, one in issued.items()}
        return cls(members=members, issued=pem)

    def is_from_authority_of(self, folder: Path) -> bool:
        """Whether this key folder's authority has signed the list, and every key."""
        if not self.members.is_from_authority_of(folder):
            return False
        authority = certificates.read(folder / "ca.crt")
        try:
            for name in self.issued:
                self.certificate(name).verify_directly_issued_by(authority)
        except (InvalidSignature, ValueError, TypeError):
            return False
        digests = {name: key_digest(key) for name, key in self.keys().items()}
        return digests == self.members.sites

    def updated(self, other: Self) -> Self:
        """Take the later of two lists, with each key's longest certificate."""
        earlier, later = sorted([other, self], key=lambda one: one.members.serial)
        renewed = {
            name: earlier.issued[name]
            for name, digest in later.members.sites.items()
            if earlier.members.sites.get(name) == digest
            and earlier.expiry(name) > later.expiry(name)
        }
        return later.model_copy(update={"issued": later.issued | renewed})

    def certificate(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.issued[name].encode())

    def expiry(self, name: str) -> datetime:
        return self.certificate(name).not_valid_after_utc

    def keys(self) -> dict[str, PublicKey]:
        """Return each site's public key. The authority signs no other kind."""
        keys = {name: self.certificate(name).public_key() for name in self.issued}
        return {name: key for name, key in keys.items() if isinstance(key, PublicKey)}
