"""Carry out a run on a SuperLink, through whatever befalls the server meanwhile."""

import hashlib
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from filelock import FileLock, Timeout

from fedrnc.base.clock import RECOVERY
from fedrnc.base.errors import UserError
from fedrnc.flower import bundles
from fedrnc.flower.environment import flower_home, quiet_environment, server_workdir
from fedrnc.launch import flower
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import Listener, Note
from fedrnc.results.result import Result
from fedrnc.runs.checkpoint import CHECKPOINT
from fedrnc.runs.job import Job
from fedrnc.settings.sections import Settings
from fedrnc.strategies.catalogue import classes_of
from fedrnc.strategies.checks import check_keys

PATIENCE = 600  # seconds, for a server that has gone to come back
RECONNECT = 5  # for the sites to find a server that has
MOST_FRUITLESS = 3  # attempts in a row that end no round, as with a fault that repeats
SERVER_GONE = Note(kind="status", text="the server does not answer; waiting for it")


def run_on(superlink: str, job: Job, listener: Listener) -> Result:
    """Submit the run, and again from its checkpoint for as long as there is hope."""
    # `fedrnc server` is on this machine, so its paths are ours. Any other may not be.
    workdir = server_workdir()
    job = job.anchored(workdir) if workdir else job
    bundle = _bundle(_checked_method(job, local=bool(workdir)), listener)
    launch = hashlib.sha256(bytes(job.out)).hexdigest()[:16]
    if not workdir:  # others may use the same folder's name there
        launch = secrets.token_hex(8)
    with (
        _log_for(launch, job.out) as log,
        flower.connect(
            superlink,
            quiet_environment(),
            log,
            PATIENCE,
            lambda _: listener(SERVER_GONE),
        ) as control,
    ):
        fruitless, started = 0, False
        while True:
            config = {"job": job.model_dump_json(), bundles.LAUNCH: launch}
            flower.submit(control, bundle, stream := Stream(log, listener), config)
            if stream.finished:
                return stream.finished.result
            fruitless = 0 if stream.advanced or stream.paused() else fruitless + 1
            hopeful = not stream.error and fruitless < MOST_FRUITLESS
            if stream.stopped or not (stream.paused() or hopeful):
                raise UserError(stream.failure())
            listener(stream.carrying_on())
            time.sleep(RECOVERY if stream.paused() else RECONNECT)
            started = started or stream.started
            if workdir and job.out.is_dir():
                started = (job.out / CHECKPOINT).exists()
            job = job.model_copy(update={"resume": job.resume or started})


def _checked_method(job: Job, local: bool) -> str:
    """Refuse what can be refused here, and return the method whose code is sent."""
    if local and (job.out / CHECKPOINT).exists():
        job.check_stored(simulated=False)
    if not job.resume:
        return job.check(simulated=False).method
    check_keys(job.values)
    classes_of(method := str(job.values.get("method") or Settings().method))
    return method


def _bundle(method: str, listener: Listener) -> bytes:
    """Bundle the code. The job travels beside it, so that all runs share one bundle."""
    with TemporaryDirectory(prefix="fedrnc-") as scratch:
        config = {"job": "", bundles.LAUNCH: ""}
        flower.stage_app(Path(scratch), config, [method], listener)
        return bundles.from_folder(Path(scratch, "app"))


@contextmanager
def _log_for(launch: str, out: Path) -> Iterator[IO[str]]:
    """Be this launch's only follower, and open a log that is kept if the run fails.

    The lock ends with our process, so a run that is found under it has been abandoned.
    """
    (folder := flower_home() / "launches").mkdir(0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / f"{launch}.lock").acquire(timeout=2)
    except Timeout as error:
        raise UserError(f"--out: a run is still going in {out}") from error
    with lock:
        log = (path := folder / f"{launch}.log").open("w", encoding="utf-8")
        try:
            yield log
            path.unlink(missing_ok=True)
        finally:
            with suppress(OSError):  # it would try once more to write to a full disk
                log.close()
