"""`fedrnc site`: a SuperNode that only carries messages, and the loop that answers."""

import logging
import os
import re
import secrets
from contextlib import ExitStack
from pathlib import Path
from threading import Thread

from fedrnc.base.errors import UserError
from fedrnc.base.folders import sole_site
from fedrnc.base.polling import poll
from fedrnc.base.processes import is_free_soon, running_module
from fedrnc.deploy import reminders
from fedrnc.deploy.calls import with_port
from fedrnc.deploy.check_ins import checking_in, refuse_if_removed
from fedrnc.deploy.lookout import Lookout
from fedrnc.flower.environment import quiet_environment
from fedrnc.pki import expiry
from fedrnc.pki.identity import site_key
from fedrnc.site.control.policy import POLICY, Policy
from fedrnc.storage import write_atomically

SUPERNODE = "fedrnc.flower.supernode"
POLL_IN_RUN, POLL_IDLE = 0.05, 1  # seconds between two looks for a task
LEAVE_SECONDS = 8  # for the SuperNode to tell the server; Docker kills after ten

log = logging.getLogger(__name__)


def join(
    keys: Path,
    server: str,
    data: Path,
    state: Path,
    device: str | None,
    port: int,
    policy: Path | None = None,
) -> None:
    """Run until a signal stops the site. Any other end is a UserError."""
    keys, state = keys.resolve(), state.resolve()
    server = with_port(server)
    refuse_if_removed(keys, state)
    config = node_config(keys, data, state, device, policy)
    if not is_free_soon(port):
        raise UserError(
            f"--port: {port} is in use; stop that program, or choose another"
        )
    expiry.require(expiry.at_site(keys, server))
    reminders.start(lambda: expiry.at_site(keys, server))
    os.environ.update(quiet_environment(), FLWR_HOME=str(state / ".flwr"))
    from fedrnc.deploy.diagnosis import why_stopped  # Flower reads those on import

    secret, secret_file = secrets.token_bytes(32), state / ".flwr" / "runtime.secret"
    options = [
        f"--superlink={server}",
        f"--root-certificates={keys / 'ca.crt'}",
        f"--auth-supernode-private-key={keys / 'node.key'}",
        f"--node-config={as_option(config)}",
        "--isolation=process",
        f"--superexec-auth-secret-file={secret_file}",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    policy = Path(config["policy"]) if "policy" in config else None
    with sole_site(state):
        write_atomically(secret_file, secret, private=True)
        lookout = Lookout(data.resolve(), state, policy).start()
        with checking_in(keys, server, state, lambda: lookout.changes):
            _serve(options, port, secret, state)
            raise UserError(why_stopped(keys, server))


def node_config(
    keys: Path, data: Path, state: Path, device: str | None, policy: Path | None
) -> dict[str, str]:
    """Check a site's files and folders, and say what its ClientApp is told of them.

    Without a policy file it is told of none, and holds to the default policy.
    """
    name = site_name_in(keys)
    if not data.is_dir():
        raise UserError(f"--data: {data} is not a folder; give the site's data")
    if state.resolve().is_relative_to(data.resolve()):
        raise UserError("--state: it lies inside --data; choose another folder")
    config = {
        "site": name,
        "data": str(data.resolve()),
        "state": str(state.resolve()),
        "device": device or "",
        "keys": str(keys.resolve()),
    }
    if policy or os.path.lexists(keys / POLICY):  # a broken link is an error
        Policy.load(policy := policy or keys / POLICY)
        config["policy"] = str(policy.absolute())
    return config


def site_name_in(keys: Path) -> str:
    """Check a site's key folder, and return the name in it."""
    if not all((keys / file).is_file() for file in ("name", "ca.crt")):
        raise UserError(
            f"{keys} is not a site's key folder; give a `sites/NAME` folder that "
            "`fedrnc provision` made"
        )
    if not (keys / "node.key").is_file():
        raise UserError(f"{keys} lacks node.key; add the one from `fedrnc keygen`")
    site_key(keys)
    return (keys / "name").read_text(encoding="utf-8").strip()


def as_option(config: dict[str, str]) -> str:
    """Write a node config as TOML strings. Flower ends a value at the next quote."""

    def escaped(text: str) -> str:
        return re.sub(r'["\\\x00-\x1f]', lambda found: f"\\u{ord(found[0]):04x}", text)

    return " ".join(f'{key}="{escaped(value)}"' for key, value in config.items())


def _serve(options: list[str], port: int, secret: bytes, state: Path) -> None:
    """Start the SuperNode, and carry out its tasks for as long as it lives."""
    import httpx

    from fedrnc.deploy.executor import Executor
    from fedrnc.flower.runtime import Tasks

    with ExitStack() as stack:
        node = stack.enter_context(
            running_module(SUPERNODE, options, os.environ, grace=LEAVE_SECONDS)
        )
        tasks, executor = stack.enter_context(Tasks(port, secret)), Executor(state)
        stack.callback(executor.app.release)
        Thread(target=executor.app.end_with, args=[node], daemon=True).start()
        try:
            while node.poll() is None:
                for _ in poll(soonest=POLL_IN_RUN, latest=POLL_IDLE):
                    if node.poll() is not None or tasks.answer_next(executor.answer):
                        break
                    executor.app.release_if_idle()
        except httpx.HTTPError as error:  # it would wait for that reply for ever
            log.error("The SuperNode does not answer: %s", error)
