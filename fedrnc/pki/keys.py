"""Private and public keys as files, and `fedrnc keygen`."""

import base64
import hashlib
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
    load_ssh_public_key,
)

from fedrnc.base.errors import UserError
from fedrnc.base.names import composed, flaw_in_site_name
from fedrnc.pki.certificates import Key, PublicKey, new_key
from fedrnc.pki.identity import site_key
from fedrnc.storage import write_atomically


def keygen(folder: Path, name: str) -> Path:
    """Give a site a key unless it has one, and return the file of its public half."""
    check_name(name := composed(name))
    if not (folder / "node.key").exists():
        new_site_key(folder)
    write_public(public := folder / f"{name}.pub", site_key(folder).public_key())
    return public


def check_name(name: str) -> None:
    padded = "it starts or ends with a space" if name != name.strip() else None
    if flaw := flaw_in_site_name(name) or padded:
        raise UserError(f"--site: {name!r} cannot name a site; {flaw}")


def site_of(file: Path) -> str:
    """Return the site's name from that of its key's or its certificate's file."""
    return composed(file.stem)


def new_site_key(folder: Path) -> PublicKey:
    _write_secret(folder / "node.key", key := new_key(), PrivateFormat.OpenSSH)
    return key.public_key()


def load_or_make_key(path: Path) -> Key:
    """The authority's or the server's key, which is made only once."""
    if not path.exists():
        _write_secret(path, new_key(), PrivateFormat.PKCS8)
    key = load_pem_private_key(path.read_bytes(), password=None)
    assert isinstance(key, Key)
    return key


def read_public(path: Path) -> PublicKey:
    try:
        key = load_ssh_public_key(path.read_bytes())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, PublicKey) or not isinstance(key.curve, ec.SECP384R1):
        raise UserError(
            f"{path} is not a site's public key; give the NAME.pub that "
            "`fedrnc keygen` made"
        )
    return key


def write_public(path: Path, key: PublicKey) -> None:
    write_atomically(path, _line(key))


def fingerprint(key: PublicKey) -> str:
    """Return a key's fingerprint, as `ssh-keygen -l` shows it."""
    digest = hashlib.sha256(base64.b64decode(_line(key).split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _line(key: PublicKey) -> bytes:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)


def _write_secret(path: Path, key: Key, layout: PrivateFormat) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    secret = key.private_bytes(Encoding.PEM, layout, NoEncryption())
    write_atomically(path, secret, private=True)
