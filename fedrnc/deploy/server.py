"""`fedrnc server`: a SuperLink with TLS that admits only the provisioned sites."""

import os
import sys
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.deploy import reminders
from fedrnc.flower.environment import quiet_environment
from fedrnc.flower.superlink import admit_only, superlink, write_connection
from fedrnc.pki import certificates, expiry
from fedrnc.pki.identity import SITES, Register, Registered
from fedrnc.pki.keys import site_of
from fedrnc.storage import write_atomically

CONNECTION = "federation"
REGISTER = "sites.json"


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
    state.mkdir(parents=True, exist_ok=True)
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
        f"--database={state / 'superlink.db'}",
        f"--fleet-api-address={address}",
    ]
    os.environ.update(quiet_environment(), FLWR_HOME=str(state))
    os.environ[SITES] = str(state / REGISTER)
    with superlink(options, control_port, os.environ, sys.stderr) as process:
        write_atomically(state / REGISTER, _admit(sites).model_dump_json().encode())
        reminders.start(lambda: expiry.at_server(folder))
        (state / "ready").touch()
        print(f"Ready on {address} for: {', '.join(k.stem for k in keys)}", flush=True)
        return process.wait()


def _site(key: Path) -> Registered:
    certificate = certificates.read(key.with_suffix(".crt"))
    return Registered(
        name=site_of(key), certificate=certificate.public_bytes(Encoding.DER)
    )


def _admit(sites: dict[Path, Registered]) -> Register:
    """Have the SuperLink admit these sites alone, each by the file of its key."""
    admitted = admit_only(sites, CONNECTION)
    for key in sites:
        if key in admitted:
            print(f"{key.stem} is node {admitted[key]}")
        else:
            warning = f"Warning: {key.stem} was removed, and needs a new key"
            print(warning, file=sys.stderr)
    return Register(nodes={node: sites[key] for key, node in admitted.items()})
