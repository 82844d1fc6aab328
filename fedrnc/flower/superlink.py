"""Run a SuperLink, and tell Flower's command line where it is."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import tomli_w

from fedrnc.base.clock import clock
from fedrnc.base.errors import UserError
from fedrnc.base.polling import poll
from fedrnc.base.processes import (
    Child,
    free_port,
    is_free_soon,
    is_listening,
    running_module,
)
from fedrnc.flower.environment import private_environment

SUPERLINK = "fedrnc.flower.guarded_link"
START_SECONDS = 120


@contextmanager
def superlink(
    options: list[str],
    port: int,
    environment: Mapping[str, str],
    log: IO[str],
    module: str = SUPERLINK,
) -> Iterator[Child]:
    """Run a SuperLink. Its control port can run code, so only this user may use it."""
    if not is_free_soon(port):
        raise UserError(f"port {port} is in use; stop that program, or choose another")
    options = [*options, "--host=127.0.0.1", f"--port={port}"]
    with running_module(module, options, environment, output=log) as process:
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
