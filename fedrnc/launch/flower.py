"""Hand a job to Flower: the app's folder, and an engine or a SuperLink of our own."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import tomli_w

import fedrnc
from fedrnc import learning
from fedrnc.base.processes import (
    free_port,
    private_environment,
    running,
    superlink,
    write_connection,
)
from fedrnc.launch.resources import Demand
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import Note
from fedrnc.runs.plugins import stage_plugins
from fedrnc.settings.sections import Settings


def simulate(
    scratch: Path,
    runs: list[Settings],
    stream: Stream,
    at_once: int = 1,
    idle: bool = False,
) -> None:
    """Start a Flower of our own for the staged app, and follow it until it ends.

    It uses Ray if the user has named one, unless the run is `idle`, with no work left.
    """
    demand = Demand.of(runs, at_once)
    if idle or not os.environ.get("RAY_ADDRESS"):
        _run_engine(scratch, demand, stream)
        return
    gpus = 0 if demand.device == "cpu" else learning.devices.count_gpus(demand.device)
    with private_superlink(scratch, stream.log) as environment:
        options = ["--federation-config", demand.for_ray(gpus)]
        submit(scratch, options, environment, stream)


def _run_engine(scratch: Path, demand: Demand, stream: Stream) -> None:
    program = [sys.executable, "-P", "-m", "fedrnc.launch.engine"]
    environment = private_environment(scratch)
    if "site-packages" not in (root := Path(fedrnc.__file__).parents[1]).parts:
        paths = [str(root), *filter(None, [environment.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(paths)  # this copy, and no other
    arguments = [str(scratch / "app"), demand.model_dump_json()]
    _follow([*program, *arguments], environment, stream)


def submit(
    scratch: Path, arguments: list[str], environment: Mapping[str, str], stream: Stream
) -> None:
    """Hand the staged app to `flwr run`, and follow its log."""
    command = ["flwr", "run", str(scratch / "app"), *arguments, "--stream"]
    _follow(command, environment, stream)


def _follow(command: list[str], environment: Mapping[str, str], stream: Stream) -> None:
    with running(command, environment, subprocess.PIPE) as process:
        assert process.stdout
        stream.follow(process.stdout)


def stage_app(
    scratch: Path,
    config: dict[str, str],
    methods: Iterable[str],
    listener: Callable[[Note], None],
) -> None:
    """Lay out a Flower app around the installed package and any plug-in."""
    folder, package = scratch / "app", Path(fedrnc.__file__).parent
    shutil.copytree(package, folder / "fedrnc", ignore=shutil.ignore_patterns("*.pyc"))
    for warning in stage_plugins(methods, folder):
        listener(Note(kind="warning", text=warning))
    configure_app(scratch, config)


def configure_app(scratch: Path, config: dict[str, str]) -> None:
    """Give the staged app its run config."""
    project = {
        "name": "fedrnc",
        "version": fedrnc.__version__,
        "description": fedrnc.__doc__,
        "license": "Apache-2.0",
    }
    app = {
        "publisher": "fedrnc",
        "components": {
            "serverapp": "fedrnc.server_app:app",
            "clientapp": "fedrnc.client_app:app",
        },
        "config": config | {"events": "json"},
    }
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (scratch / "app" / "pyproject.toml").write_text(text, encoding="utf-8")


@contextmanager
def private_superlink(home: Path, log: IO[str]) -> Iterator[dict[str, str]]:
    """Run a simulating SuperLink on loopback, and yield the environment to use it."""
    environment, port = private_environment(home), free_port()
    write_connection(home, "private", port, {"insecure": True})
    with superlink(["--insecure", "--simulation"], port, environment, log):
        yield environment
