"""`fedrnc provision`: the keys of a federation, one key folder for each machine.

ca/            the authority's key, which no running machine needs
server/        the TLS key and certificate, and each site's public key and certificate
sites/NAME/    that site's key, name and policy, and the authority's certificate

Each also has the authority's signed list of the sites.
"""

import shlex
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, composed, did_you_mean, loose, printable
from fedrnc.deploy import calls
from fedrnc.pki import certificates, keys
from fedrnc.pki.certificates import ISSUED_DAYS, Key, PublicKey
from fedrnc.pki.members import Members
from fedrnc.pki.site_list import SiteList
from fedrnc.site.control.policy import POLICY, TEMPLATE
from fedrnc.storage import write_atomically

# The SuperLink dials itself on loopback, and compose calls it `superlink`.
ALWAYS = ["127.0.0.1", "localhost", "superlink"]


def provision(
    folder: Path,
    sites: list[str],
    hosts: list[str],
    own_keys: Sequence[Path] = (),
    removed: Sequence[str] = (),
) -> list[str]:
    """Make what is missing, and renew the certificates. Keys never change.

    `own_keys` are the NAME.pub files of sites that keep their private keys to
    themselves. Returns the host names that the server's certificate holds.
    """
    server, sites = folder / "server", [*map(composed, sites)]
    known = {
        keys.site_of(path): keys.read_public(path)
        for path in server.glob("sites/*.pub")
    }
    removed = [*dict.fromkeys(map(composed, removed))]
    for name in removed:
        listed = known.pop(name, None) or (server / "sites" / f"{name}.crt").exists()
        if not listed:
            raise UserError(f"--remove: {name!r} is no site{did_you_mean(name, known)}")
    brought = _read_own_keys(own_keys, known)
    _check_names([*sites, *brought], [*known])
    if (server / "server.crt").exists():
        hosts = certificates.hosts_of(certificates.read(server / "server.crt")) + hosts
        if not (folder / "ca" / "ca.key").exists():
            raise UserError(f"{folder / 'ca'} is missing; put it back to make changes")
    hosts = list(dict.fromkeys(host.lower() for host in ALWAYS + hosts))

    authority = keys.load_or_make_key(folder / "ca" / "ca.key")
    root = _root(folder, authority)
    key = keys.load_or_make_key(server / "server.key")
    _write(
        server / "server.crt", certificates.server_certificate(key, authority, hosts)
    )
    _write(server / "ca.crt", root)
    for path in server.glob("sites/*.pub"):
        if keys.site_of(path) in removed:
            path.unlink()
    for name in sorted({*sites, *brought} - {*known}):
        known[name] = _make_site_folder(
            folder / "sites" / name, root, brought.get(name)
        )
        keys.write_public(server / "sites" / f"{name}.pub", known[name])
    for name, public in known.items():
        issued = certificates.site_certificate(public, authority, name)
        _write(server / "sites" / f"{name}.crt", issued)
    for path in server.glob("sites/*.crt"):
        if keys.site_of(path) not in known:
            (folder / "sites" / path.stem / "node.key").unlink(missing_ok=True)
            path.unlink()
    _write_members(folder, known, removed, authority)
    return hosts


def send_sites(folder: Path, server: str) -> list[str]:
    """Hand a running server the signed list of sites, and return their names."""
    sites, server = SiteList.read(folder / "server"), calls.with_port(server)
    try:
        with closing(calls.Line(server, folder / "server")) as line:
            answer = line.call(calls.ADMIT, sites, calls.Admission)
    except calls.UnreachableError as error:
        again = shlex.join(["fedrnc", "provision", str(folder), "--server", server])
        raise UserError(
            f"--server: {error}. The keys are made; copy {folder / 'server'} to the "
            f"server, or try again with: {again}"
        ) from error
    if answer.status == "outdated":
        raise UserError(
            f"--server: it has a later list of sites than {folder}, which is an old "
            "copy; use the latest"
        )
    if answer.status == "foreign":
        raise UserError(f"--server: it does not take this list; check {folder}")
    if answer.revoked:
        raise UserError(
            f"--server: the key of {printable(abridged(answer.revoked))} was once "
            "removed; remove the site, and add it with a new key"
        )
    return [*sites.members.sites]


def _write_members(
    folder: Path, sites: dict[str, PublicKey], removed: list[str], authority: Key
) -> None:
    """Sign a new list if the sites have changed, and put it into each key folder."""
    last = Members.load(folder / "ca")
    # By the clock, it outranks earlier lists even if `ca` came back from an old copy.
    serial = max(int(time.time()), last.serial + 1 if last else 0)
    members = Members.issue(serial, sites, authority)
    if last and last.sites == members.sites:
        members = last
    homes = (folder / "sites" / name for name in [*sites, *removed])
    for home in filter(Path.is_dir, [folder / "ca", folder / "server", *homes]):
        members.save(home)


def _read_own_keys(
    paths: Sequence[Path], known: dict[str, PublicKey]
) -> dict[str, PublicKey]:
    brought: dict[str, PublicKey] = {}
    for path in paths:
        name, key = keys.site_of(path), keys.read_public(path)
        for other, its_key in (known | brought).items():
            if other == name and its_key != key:
                raise UserError(f"--key: {name} has another key; remove the site first")
            if other != name and its_key == key:
                raise UserError(f"--key: {path} is the key of {other}; make a new one")
        brought[name] = key
    return brought


def _check_names(new: list[str], known: list[str]) -> None:
    spelling = {loose(name): name for name in known}
    for name in new:
        keys.check_name(name)
        if (other := spelling.setdefault(loose(name), name)) != name:
            raise UserError(f"--site: {name!r} is too like {other!r}; choose another")


def _root(folder: Path, authority: Key) -> x509.Certificate:
    """The authority's certificate, renewed when what it issues would outlast it."""
    path = folder / "ca" / "ca.crt"
    if (
        not path.exists()
        or certificates.time_left(certificates.read(path)).days < ISSUED_DAYS
    ):
        root = certificates.authority_certificate(authority)
        for copy in [*folder.glob("sites/*/ca.crt"), path]:
            _write(copy, root)
    return certificates.read(path)


def _make_site_folder(
    folder: Path, root: x509.Certificate, own_key: PublicKey | None
) -> PublicKey:
    """Write a site's key folder, and return its public key."""
    (folder / "node.key").unlink(missing_ok=True)  # of a site that was removed
    key = own_key or keys.new_site_key(folder)
    _write(folder / "ca.crt", root)
    write_atomically(folder / "name", folder.name.encode() + b"\n")
    if not (folder / POLICY).exists():
        write_atomically(folder / POLICY, TEMPLATE.encode())
    return key


def _write(path: Path, certificate: x509.Certificate) -> None:
    write_atomically(path, certificate.public_bytes(Encoding.PEM))
