"""Hand a job to Flower: the app's folder, a private SuperLink, and its resources."""

import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import tomli_w

import fedrnc
from fedrnc.cli.processes import free_port, is_listening, private_environment, running
from fedrnc.errors import UserError
from fedrnc.job import Job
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
    connection = {"address": f"127.0.0.1:{port}", "insecure": True}
    config = {"superlink": {"default": "private", "private": connection}}
    (home / "config.toml").write_text(tomli_w.dumps(config))
    command = ["flower-superlink", "--insecure", "--simulation", "--port", str(port)]
    with running(command, environment, log) as superlink:
        deadline = time.monotonic() + 120
        while not is_listening(port):
            if superlink.poll() is not None or time.monotonic() > deadline:
                raise UserError(f"Flower's SuperLink did not start; see {log.name}")
            time.sleep(0.1)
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
