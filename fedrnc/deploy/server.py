"""`fedrnc server`: a SuperLink with TLS that admits only the provisioned sites."""

import os
import sys
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.base.errors import UserError
from fedrnc.base.folders import keep_private
from fedrnc.base.names import abridged
from fedrnc.deploy import reminders
from fedrnc.flower import database
from fedrnc.flower.environment import quiet_environment
from fedrnc.flower.superlink import admit_only, superlink, write_connection
from fedrnc.pki import certificates, expiry
from fedrnc.pki.identity import SITES, Register, Registered
from fedrnc.pki.keys import site_of
from fedrnc.pki.members import Members
from fedrnc.storage import write_atomically

CONNECTION = "federation"
REGISTER = "sites.json"
DATABASE = "superlink.db"


def serve(folder: Path, state: Path, address: str, control_port: int) -> int:
    """Run until stopped, and return the SuperLink's exit status."""
    folder, state = folder.resolve(), state.resolve()
    keys = sorted(folder.glob("sites/*.pub"))
    if not keys or not (folder / "server.key").is_file():
        raise UserError(
            f"{folder} is not a server's key folder with at least one site; give the "
            "`server` folder that `fedrnc provision` made"
        )
    if lacking := [key.stem for key in keys if not key.with_suffix(".crt").exists()]:
        raise UserError(
            f"{folder} has no certificate for {abridged(lacking)}; {expiry.AT_SERVER}"
        )
    members = _members(folder, {*map(site_of, keys)})
    keep_private(state)
    (state / "ready").unlink(missing_ok=True)
    expiry.require(expiry.at_server(folder))
    sites = {key: _site(key) for key in keys}
    trust = {"root-certificates": str(folder / "ca.crt")}
    write_connection(state, CONNECTION, control_port, trust)
    options = [
        f"--ssl-ca-certfile={folder / 'ca.crt'}",
        f"--ssl-certfile={folder / 'server.crt'}",
        f"--ssl-keyfile={folder / 'server.key'}",
        "--enable-supernode-auth",
        f"--database={state / DATABASE}",
        f"--fleet-api-address={address}",
    ]
    os.environ.update(quiet_environment(), FLWR_HOME=str(state))
    os.environ[SITES] = str(state / REGISTER)
    database.prepare(state / DATABASE)
    with superlink(options, control_port, os.environ, sys.stderr) as process:
        register = Register(nodes=_admit(sites), members=members)
        write_atomically(state / REGISTER, register.model_dump_json().encode())
        reminders.start(lambda: expiry.at_server(folder))
        (state / "ready").touch()
        print(f"Ready on {address} for: {', '.join(k.stem for k in keys)}", flush=True)
        return process.wait()


def _members(folder: Path, names: set[str]) -> Members:
    """Read the authority's list of sites, which must have just these."""
    members = Members.load(folder)
    if members and (removed := sorted({*members.sites} - names)):
        raise UserError(
            f"{folder} has no key for {abridged(removed)}, whom the other sites still "
            "take for a peer; run `fedrnc provision DIR --remove NAME`, and copy "
            "DIR/server here again"
        )
    if not members or names - {*members.sites}:
        raise UserError(f"{folder} has no list of all its sites; {expiry.AT_SERVER}")
    return members


def _site(key: Path) -> Registered:
    certificate = certificates.read(key.with_suffix(".crt"))
    return Registered(
        name=site_of(key), certificate=certificate.public_bytes(Encoding.DER)
    )


def _admit(sites: dict[Path, Registered]) -> dict[int, Registered]:
    """Have the SuperLink admit these sites alone, each by the file of its key."""
    admitted = admit_only(sites, CONNECTION)
    for key in sites:
        if key in admitted:
            print(f"{key.stem} is node {admitted[key]}")
        else:
            warning = f"Warning: {key.stem} was removed, and needs a new key"
            print(warning, file=sys.stderr)
    return {node: sites[key] for key, node in admitted.items()}
