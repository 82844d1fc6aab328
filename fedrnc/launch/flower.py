"""Hand a job to Flower: the app's folder, and an engine or a SuperLink of our own."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE
from typing import TYPE_CHECKING, Any

import fedrnc
from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.processes import cause_of_death, running_module
from fedrnc.flower import bundles
from fedrnc.flower.commands import ACCEPTED
from fedrnc.flower.environment import private_environment
from fedrnc.flower.superlink import private_superlink
from fedrnc.launch.resources import Demand
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import AS_JSON, Note
from fedrnc.runs.plugins import stage_plugins
from fedrnc.settings.sections import Settings

if TYPE_CHECKING:
    from fedrnc.flower.control import Control

ENGINE = "fedrnc.launch.engine"
PRIVATE_PATIENCE = 10  # seconds, for a SuperLink that nobody would restart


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
    if not find_spec("ray"):
        raise UserError(
            "RAY_ADDRESS is set, but Ray is not installed; unset it, or install "
            "FedRNC's extra `ray`, as by `pip install '.[ray]'` in a clone"
        )
    gpus = 0 if demand.device == "cpu" else learning.devices.count_gpus(demand.device)
    with private_superlink(scratch, stream.log) as environment:
        bundle = bundles.from_folder(scratch / "app")
        with connect("private", environment, stream.log, PRIVATE_PATIENCE) as control:
            submit(control, bundle, stream, {}, demand.for_ray(gpus))


def _run_engine(scratch: Path, demand: Demand, stream: Stream) -> None:
    arguments = [str(scratch / "app"), demand.model_dump_json()]
    environment = private_environment(scratch)
    with running_module(ENGINE, arguments, environment, output=PIPE) as process:
        assert process.stdout
        stream.follow(process.stdout)
        if (status := process.wait()) < 0:
            stream.cause = f"the simulation's process {cause_of_death(status)}"


def connect(*arguments: Any) -> "Control":
    """Make a `Control`, for which Flower must be imported."""
    from fedrnc.flower.control import Control

    return Control(*arguments)


def submit(
    control: "Control",
    bundle: bytes,
    stream: Stream,
    config: Mapping[str, str],
    federation_config: str = "",
) -> None:
    """Start a run on a SuperLink, and follow it to its end. An exception stops it."""
    run = control.start(bundle, config, federation_config)
    try:
        stream.follow([f"{ACCEPTED}{run}\n"])
        stream.follow(control.log_of(run))
        if not stream.finished:
            stream.stopped, stream.cause = control.ending(run)
    except BaseException:
        control.stop(run)
        raise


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
    (folder / bundles.PROJECT).write_bytes(bundles.project_file(config | AS_JSON))
