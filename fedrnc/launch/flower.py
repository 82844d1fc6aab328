"""Hand a job to Flower: the app's folder, a private SuperLink, and its resources."""

import math
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import tomli_w

import fedrnc
from fedrnc.base.cores import count_cores
from fedrnc.base.processes import (
    free_port,
    private_environment,
    running,
    superlink,
    write_connection,
)
from fedrnc.launch.plugins import stage_plugins
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import Note
from fedrnc.settings.sections import Settings

WORKERS_PER_GPU = 8  # each holds a CUDA context, a model and a site's images there


def simulate(
    scratch: Path, runs: list[Settings], stream: Stream, at_once: int = 1
) -> None:
    """Start a Flower of our own for the staged app, and follow it until it ends."""
    widest = max(runs, key=_sites_at_once)
    resources = simulation_resources(widest, _count_gpus(widest.device), at_once)
    with private_superlink(scratch, stream.log) as environment:
        submit(scratch, ["--federation-config", resources], environment, stream)


def submit(
    scratch: Path, arguments: list[str], environment: Mapping[str, str], stream: Stream
) -> None:
    """Hand the staged app to `flwr run`, and follow its log."""
    command = ["flwr", "run", str(scratch / "app"), *arguments, "--stream"]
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


def runs_at_once(settings: Settings) -> int:
    """Enough runs to fill the cores, while some of them wait for Flower."""
    return count_cores() // (settings.threads * _sites_at_once(settings)) + 3


def _sites_at_once(settings: Settings) -> int:
    assert settings.clients
    rules = settings.federation
    return min(settings.clients, rules.batch, rules.per_round or settings.clients)


def _count_gpus(device: str) -> int:
    if device == "cpu":
        return 0
    import torch

    from fedrnc.learning.devices import choose_device

    return torch.cuda.device_count() if choose_device(device) == "cuda" else 0


def simulation_resources(settings: Settings, gpus: int, runs: int = 1) -> str:
    """The value of `--federation-config`: a worker per core, sharing any GPUs."""
    busy = min(runs * _sites_at_once(settings), count_cores() // settings.threads)
    busy = min(busy, WORKERS_PER_GPU * gpus) if gpus else busy
    workers = settings.simulation.workers or max(1, busy)
    share = settings.simulation.gpu_share
    if share is None:
        share = (1000 // math.ceil(workers / gpus)) / 1000 if gpus else 0.0
    values = {
        "num-supernodes": settings.clients,
        "client-resources-num-cpus": settings.threads,
        "client-resources-num-gpus": share,
    }
    if os.environ.get("RAY_ADDRESS", "local") == "local":  # a cluster has its own size
        values["init-args-num-cpus"] = workers * settings.threads
    return " ".join(f"{key}={value}" for key, value in values.items())
