"""Hand a job to Flower: the app's folder, a private SuperLink, and its resources."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import tomli_w

import fedrnc
from fedrnc.job import Job
from fedrnc.processes import free_port, private_environment, superlink, write_connection
from fedrnc.settings import Settings


def stage_app(folder: Path, job: Job) -> None:
    """Lay out a Flower app around the installed package, with the job inside."""
    package = Path(fedrnc.__file__).parent
    shutil.copytree(package, folder / "fedrnc", ignore=shutil.ignore_patterns("*.pyc"))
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
        "config": {"job": job.model_dump_json()},
    }
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_text(text, encoding="utf-8")


@contextmanager
def private_superlink(home: Path, log: IO[str]) -> Iterator[dict[str, str]]:
    """Run a simulating SuperLink on loopback, and yield the environment to use it."""
    environment, port = private_environment(home), free_port()
    write_connection(home, "private", port, {"insecure": True})
    with superlink(["--insecure", "--simulation"], port, environment, log):
        yield environment


def simulation_resources(settings: Settings, gpus: int) -> str:
    """The value of `--federation-config`: a worker per core, sharing any GPUs."""
    assert settings.clients
    cores = (
        len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count()
    )
    at_once = min(
        settings.clients,
        settings.federation.batch,
        settings.federation.per_round or settings.clients,
    )
    workers = settings.simulation.workers
    workers = workers or max(1, min(at_once, (cores or 1) // settings.threads))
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
