"""Hand a job to Flower: the app's folder, and an engine or a SuperLink of our own."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from subprocess import PIPE

import fedrnc
from fedrnc import learning
from fedrnc.base.processes import Child, running_module
from fedrnc.flower import bundles, commands
from fedrnc.flower.environment import private_environment
from fedrnc.flower.superlink import private_superlink
from fedrnc.launch.resources import Demand
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import AS_JSON, Note
from fedrnc.runs.plugins import stage_plugins
from fedrnc.settings.sections import Settings

ENGINE = "fedrnc.launch.engine"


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
    arguments = [str(scratch / "app"), demand.model_dump_json()]
    environment = private_environment(scratch)
    _follow(running_module(ENGINE, arguments, environment, output=PIPE), stream)


def submit(
    scratch: Path, arguments: list[str], environment: Mapping[str, str], stream: Stream
) -> None:
    """Hand the staged app to `flwr run`, and follow its log."""
    _follow(commands.submitted(scratch / "app", arguments, environment), stream)


def _follow(program: AbstractContextManager[Child], stream: Stream) -> None:
    with program as process:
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
    project = bundles.project_file(config | AS_JSON)
    (scratch / "app" / bundles.PROJECT).write_bytes(project)
