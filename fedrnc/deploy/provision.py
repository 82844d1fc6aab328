"""`fedrnc provision`: the keys of a federation, one bundle for each machine.

ca/            the authority's key, which no running machine needs
server/        the TLS key and certificate, and each site's public key
sites/NAME/    that site's key, its name, and the authority's certificate
"""

import re
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)

from fedrnc.base.errors import UserError
from fedrnc.base.names import SITE_NAME, loose
from fedrnc.base.storage import write_atomically
from fedrnc.deploy import certificates

# The SuperLink dials itself on loopback, and compose calls it `superlink`.
ALWAYS = ["127.0.0.1", "localhost", "superlink"]


def provision(folder: Path, sites: list[str], hosts: list[str]) -> list[str]:
    """Make what is missing and renew the server's certificate. Keys never change.

    Returns the host names that the certificate holds.
    """
    server = folder / "server"
    _check_names(sites, [path.stem for path in server.glob("sites/*.pub")])
    if (server / "server.crt").exists():
        issued = x509.load_pem_x509_certificate((server / "server.crt").read_bytes())
        hosts = certificates.hosts_of(issued) + hosts
        if not (folder / "ca" / "ca.key").exists():
            raise UserError(f"{folder / 'ca'} is missing; put it back to make changes")
    hosts = list(dict.fromkeys(host.lower() for host in ALWAYS + hosts))

    authority = _lasting_key(folder / "ca" / "ca.key")
    if not (folder / "ca" / "ca.crt").exists():
        root = certificates.authority_certificate(authority)
        write_atomically(folder / "ca" / "ca.crt", root.public_bytes(Encoding.PEM))
    trust = (folder / "ca" / "ca.crt").read_bytes()

    key = _lasting_key(server / "server.key")
    issued = certificates.server_certificate(key, authority, hosts)
    write_atomically(server / "server.crt", issued.public_bytes(Encoding.PEM))
    write_atomically(server / "ca.crt", trust)
    for name in sites:
        if not (public := server / "sites" / f"{name}.pub").exists():
            write_atomically(public, _make_bundle(folder / "sites" / name, trust))
    return hosts


def _check_names(new: list[str], known: list[str]) -> None:
    spelling = {loose(name): name for name in known}
    for name in new:
        if not re.fullmatch(SITE_NAME, name):
            raise UserError(
                f"--site: {name!r} is not a plain name; use at most 64 letters, "
                "digits, spaces, dots and hyphens"
            )
        if (other := spelling.setdefault(loose(name), name)) != name:
            raise UserError(f"--site: {name!r} is too like {other!r}; choose another")


def _make_bundle(bundle: Path, trust: bytes) -> bytes:
    """Write a site's bundle, and return its public key."""
    key = certificates.new_key()
    _write_secret(bundle / "node.key", key, PrivateFormat.OpenSSH)
    write_atomically(bundle / "ca.crt", trust)
    write_atomically(bundle / "name", bundle.name.encode() + b"\n")
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)


def _lasting_key(path: Path) -> certificates.Key:
    if not path.exists():
        _write_secret(path, certificates.new_key(), PrivateFormat.PKCS8)
    key = load_pem_private_key(path.read_bytes(), password=None)
    assert isinstance(key, certificates.Key)
    return key


def _write_secret(path: Path, key: certificates.Key, layout: PrivateFormat) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, key.private_bytes(Encoding.PEM, layout, NoEncryption()))
    path.chmod(0o600)
