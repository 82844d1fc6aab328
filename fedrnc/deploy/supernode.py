"""`fedrnc site`: a SuperNode that only carries messages, and the loop that answers."""

import logging
import os
import re
import secrets
import shlex
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.processes import is_listening, quiet_environment
from fedrnc.deploy import children, watch
from fedrnc.pki import expiry
from fedrnc.pki.identity import site_key
from fedrnc.site.control.policy import POLICY, Policy
from fedrnc.storage import write_atomically

BRISK, CALM = 0.05, 0.25  # seconds between two looks for a task: in a run, and outside
LEAVE_SECONDS = 8  # for the SuperNode to tell the server; Docker kills after ten

log = logging.getLogger(__name__)


def join(
    bundle: Path,
    server: str,
    data: Path,
    state: Path,
    device: str | None,
    port: int,
    policy: Path | None = None,
) -> None:
    """Run until a signal stops the site. Any other end is a UserError."""
    bundle, state = bundle.resolve(), state.resolve()
    server = server if re.search(r":[0-9]+$", server) else f"{server}:9092"
    config = node_config(bundle, data, state, device, policy)
    if is_listening(port):
        raise UserError(
            f"--port: {port} is in use; stop that program, or choose another"
        )
    if "policy" not in config:
        log.warning(
            "Warning: this site has no policy, so it runs any code that the server "
            "sends. To run only approved code, write a policy and restart the site:\n"
            "    fedrnc policy > %s",
            shlex.quote(str(bundle / POLICY)),
        )
    expiry.require(expiry.at_site(bundle, server))
    watch.start(lambda: expiry.at_site(bundle, server))
    os.environ.update(quiet_environment(), FLWR_HOME=str(state / ".flwr"))
    from fedrnc.deploy.diagnosis import why_stopped  # Flower reads those on import

    secret, secret_file = secrets.token_bytes(32), state / ".flwr" / "runtime.secret"
    write_atomically(secret_file, secret, private=True)
    options = [
        f"--superlink={server}",
        f"--root-certificates={bundle / 'ca.crt'}",
        f"--auth-supernode-private-key={bundle / 'node.key'}",
        f"--node-config={as_option(config)}",
        "--isolation=process",
        f"--superexec-auth-secret-file={secret_file}",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    with suppress(KeyboardInterrupt):
        _serve(options, port, secret, state, guarded="policy" in config)
        raise UserError(why_stopped(bundle, server))


def node_config(
    bundle: Path, data: Path, state: Path, device: str | None, policy: Path | None
) -> dict[str, str]:
    """Check a site's files and folders, and say what its ClientApp is told of them."""
    if not all((bundle / file).is_file() for file in ("name", "ca.crt")):
        raise UserError(
            f"{bundle} is not a site's bundle; give a `sites/NAME` folder that "
            "`fedrnc provision` made"
        )
    if not (bundle / "node.key").is_file():
        raise UserError(f"{bundle} lacks node.key; add the one from `fedrnc keygen`")
    site_key(bundle)
    if not data.is_dir():
        raise UserError(f"--data: {data} is not a folder; give the site's data")
    if state.resolve().is_relative_to(data.resolve()):
        raise UserError("--state: it lies inside --data; choose another folder")
    config = {
        "site": (bundle / "name").read_text(encoding="utf-8").strip(),
        "data": str(data.resolve()),
        "state": str(state.resolve()),
        "device": device or "",
        "keys": str(bundle.resolve()),
    }
    if policy or os.path.lexists(bundle / POLICY):  # a broken link must not unguard it
        Policy.load(policy := policy or bundle / POLICY)
        config["policy"] = str(policy.absolute())
    return config


def as_option(config: dict[str, str]) -> str:
    """TOML strings. Flower ends a value at the next quote, so none may be inside."""

    def escaped(text: str) -> str:
        return re.sub(r'["\\\x00-\x1f]', lambda found: f"\\u{ord(found[0]):04x}", text)

    return " ".join(f'{key}="{escaped(value)}"' for key, value in config.items())


def _serve(
    options: list[str], port: int, secret: bytes, state: Path, guarded: bool
) -> None:
    """Start the SuperNode, and carry out its tasks for as long as it lives."""
    import httpx

    from fedrnc.deploy.executor import Executor
    from fedrnc.deploy.runtime import TaskClient, Tasks

    with ExitStack() as stack:
        node = children.start("fedrnc.deploy.flower_node", options)
        stack.callback(children.stop, node, LEAVE_SECONDS)
        tasks, executor = (
            stack.enter_context(Tasks(port, secret)),
            Executor(state, guarded),
        )
        stack.callback(executor.worker.release)
        while node.poll() is None:
            if not (acquired := tasks.acquire()):
                executor.worker.release_if_idle()
                time.sleep(BRISK if executor.worker.warm else CALM)
                continue
            try:
                with TaskClient(port, acquired.token) as client:
                    executor.carry_out(acquired.task, client)
            except httpx.HTTPError as error:  # it would wait for that reply for ever
                log.error("The SuperNode does not answer: %s", error)
                return
