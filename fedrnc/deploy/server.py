"""`fedrnc server`: a SuperLink with TLS that admits only the provisioned sites."""

import os
import sys
from pathlib import Path

from filelock import FileLock, Timeout

from fedrnc.base.errors import UserError
from fedrnc.base.folders import keep_private
from fedrnc.base.names import abridged
from fedrnc.deploy import reminders
from fedrnc.deploy.front_desk import REGISTER
from fedrnc.deploy.presence import DATABASE, LOCK, READY, Presence
from fedrnc.flower import database
from fedrnc.flower.environment import quiet_environment
from fedrnc.flower.superlink import superlink, write_connection
from fedrnc.pki import expiry
from fedrnc.pki.identity import SITES
from fedrnc.pki.keys import site_of
from fedrnc.pki.site_list import SiteList

CONNECTION = "federation"
LINK = "fedrnc.deploy.guarded_link"


def serve(folder: Path, state: Path, address: str, control_port: int) -> int:
    """Run until stopped, and return the SuperLink's exit status."""
    folder, state = folder.resolve(), state.resolve()
    _check_key_folder(folder)
    keep_private(state)
    try:
        lock = FileLock(state / LOCK, mode=0o600).acquire(timeout=5)
    except Timeout as error:
        raise UserError(f"--state: another server is using {state}") from error
    with lock:
        (state / READY).unlink(missing_ok=True)
        expiry.require(expiry.at_server(folder))
        return _run_superlink(folder, state, address, control_port)


def _run_superlink(folder: Path, state: Path, address: str, control_port: int) -> int:
    trust = {"root-certificates": str(folder / "ca.crt")}
    write_connection(state, CONNECTION, control_port, trust)
    options = [
        *map(str, (folder, state, address)),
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
    with superlink(options, control_port, os.environ, sys.stderr, LINK) as process:
        reminders.start(lambda: expiry.at_server(folder))
        (state / READY).touch()
        sites = ", ".join(Presence.load(state).sites)
        print(f"Ready on {address} for: {sites}", flush=True)
        return process.wait()


def _check_key_folder(folder: Path) -> None:
    """Refuse a key folder that lacks a file, or whose list is not the authority's."""
    names = {*map(site_of, folder.glob("sites/*.pub"))}
    if not names or not (folder / "server.key").is_file():
        raise UserError(
            f"{folder} is not a server's key folder with at least one site; give the "
            "`server` folder that `fedrnc provision` made"
        )
    sites = SiteList.read(folder)
    if removed := sorted(sites.issued.keys() - names):
        raise UserError(
            f"{folder} has no key for {abridged(removed)}, whom the other sites still "
            "take for a peer; run `fedrnc provision DIR --remove NAME`, and copy "
            "DIR/server here again"
        )
    if not sites.is_from_authority_of(folder):
        raise UserError(
            f"{folder} has files that its authority did not sign together; "
            + expiry.AT_SERVER
        )
