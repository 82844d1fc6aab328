"""Run a SuperLink, and tell it which nodes to admit. Flower loads on first use."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

import tomli_w

from fedrnc.base.clock import clock
from fedrnc.base.errors import UserError
from fedrnc.base.polling import poll
from fedrnc.base.processes import Child, free_port, is_listening, running_module
from fedrnc.flower.environment import private_environment

SUPERLINK = "fedrnc.flower.guarded_link"
START_SECONDS = 120


@contextmanager
def superlink(
    options: list[str], port: int, environment: Mapping[str, str], log: IO[str]
) -> Iterator[Child]:
    """Run a SuperLink. Its control port can run code, so only this user may use it."""
    if is_listening(port):
        raise UserError(f"port {port} is in use; stop that program, or choose another")
    options = [*options, "--host=127.0.0.1", f"--port={port}"]
    with running_module(SUPERLINK, options, environment, output=log) as process:
        for _ in poll(START_SECONDS, latest=0.1, now=clock().now):
            if is_listening(port) or process.poll() is not None:
                break
        if not is_listening(port):
            raise UserError(f"Flower's SuperLink did not start; see {log.name}")
        yield process


@contextmanager
def private_superlink(home: Path, log: IO[str]) -> Iterator[dict[str, str]]:
    """Run a simulating SuperLink on loopback, and yield the environment to use it."""
    environment, port = private_environment(home), free_port()
    write_connection(home, "private", port, {"insecure": True})
    with superlink(["--insecure", "--simulation"], port, environment, log):
        yield environment


def write_connection(
    flower_home: Path, name: str, port: int, security: Mapping[str, str | bool]
) -> None:
    """Tell Flower's command line how to reach a SuperLink on this machine."""
    connection = {"address": f"127.0.0.1:{port}", **security}
    config = tomli_w.dumps({"superlink": {"default": name, name: connection}})
    (flower_home / "config.toml").write_text(config, encoding="utf-8")


def admit_only(keys: Iterable[Path], connection: str) -> dict[Path, int]:
    """Register these public keys, unregister all others, and return the node ids.

    A key that was once unregistered gets none. `flwr supernode ls` shows no keys.
    """
    from flwr.cli.flower_config import read_superlink_connection
    from flwr.cli.supernode.register import try_load_public_key
    from flwr.cli.utils import init_http_client_from_connection
    from flwr.proto import control_pb2 as control

    wanted, admitted = {try_load_public_key(path): path for path in keys}, {}
    settings = read_superlink_connection(connection)
    with closing(init_http_client_from_connection(settings)) as client:
        for node in client.ListNodes(control.ListNodesRequest()).nodes_info:
            path, node_id = wanted.pop(node.public_key, None), node.node_id
            if node.status == "unregistered":
                continue
            if path:
                admitted[path] = node_id
            else:
                client.UnregisterNode(control.UnregisterNodeRequest(node_id=node_id))
        for key, path in wanted.items():
            request = control.RegisterNodeRequest(public_key=key)
            admitted[path] = client.RegisterNode(request).node_id
    return admitted
