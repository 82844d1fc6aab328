"""Who a site is: the name that the federation's authority has bound to its key."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict

from fedrnc.base.errors import UserError
from fedrnc.pki.members import Members, key_digest

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

SITES = "FEDRNC_SITES"  # the environment variable that names the server's register


class Registered(BaseModel):
    """A site that the SuperLink admits."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    certificate: bytes  # DER


class Register(BaseModel):
    """The file that `fedrnc server` writes for its ServerApps."""

    format: Literal[1] = 1
    nodes: dict[int, Registered]
    members: Members | None = None


def registered() -> Register | None:
    """Read the register, or None unless `fedrnc server` started the SuperLink."""
    if not (path := os.environ.get(SITES)):
        return None
    return Register.model_validate_json(Path(path).read_bytes())


def server_state() -> Path | None:
    """Return the state folder of the `fedrnc server` that started this process."""
    return Path(path).parent if (path := os.environ.get(SITES)) else None


def registered_names() -> set[str]:
    """Return the names in the register, if there is one."""
    register = registered()
    return {site.name for site in register.nodes.values()} if register else set()


def site_key(folder: Path) -> "EllipticCurvePrivateKey":
    """The private key in a site's key folder."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import load_ssh_private_key

    path = folder / "node.key"
    try:
        key = load_ssh_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise UserError(f"{path} is not a site's key; restore it from a copy")
    return key


def sign(folder: Path, data: bytes) -> bytes:
    """Sign with the site's key: ECDSA over SHA-384."""
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    return site_key(folder).sign(data, ec.ECDSA(hashes.SHA384()))


def verify(
    folder: Path,
    members: Members,
    name: str,
    certificate: bytes,
    signature: bytes,
    data: bytes,
) -> None:
    """Raise UserError unless `name` signed, and is a site of this federation now."""
    from cryptography import x509
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    authority = x509.load_pem_x509_certificate((folder / "ca.crt").read_bytes())
    whose = f"the certificate of {name!r}"
    try:
        found = x509.load_der_x509_certificate(certificate)
        found.verify_directly_issued_by(authority)
    except Exception as error:  # there are many ways to refuse a stranger's bytes
        raise UserError(f"{whose} is not from this federation's authority") from error
    if not found.not_valid_before_utc <= datetime.now(UTC) <= found.not_valid_after_utc:
        raise UserError(f"{whose} is out of date; `fedrnc provision` renews it")
    usage = x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.CLIENT_AUTH])
    if usage not in [extension.value for extension in found.extensions]:
        raise UserError(f"{whose} is not a site's")
    names = found.subject.get_attributes_for_oid(x509.NameOID.USER_ID)
    if [attribute.value for attribute in names] != [name]:
        raise UserError(f"{whose} names another site")
    key = found.public_key()
    assert isinstance(key, ec.EllipticCurvePublicKey)  # the authority signs no other
    if members.sites.get(name) != key_digest(key):
        raise UserError(f"{name!r} was removed from the federation, or has a new key")
    try:
        key.verify(signature, data, ec.ECDSA(hashes.SHA384()))
    except InvalidSignature as error:
        raise UserError(f"the signature of {name!r} is not valid") from error
