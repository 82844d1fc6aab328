"""Start a run, and wait for its result. Nothing here prints or exits."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from fedrnc.base.errors import UserError
from fedrnc.base.processes import quiet_environment, running
from fedrnc.launch import flower
from fedrnc.launch.job import Job
from fedrnc.launch.plugins import look_for_plugins
from fedrnc.launch.stream import Listener, Stream, ignore
from fedrnc.protocol.events import Started
from fedrnc.results.result import Result
from fedrnc.settings.sections import Settings
from fedrnc.strategies.catalogue import classes_of
from fedrnc.strategies.checks import check_keys
from fedrnc.strategies.engine.checkpoint import stored_progress


def run(
    job: Job,
    *,
    superlink: str | None = None,
    plugins: Iterable[Path] = (),
    listener: Listener = ignore,
) -> Result:
    """Run in a Flower of our own, or on a SuperLink, and return `result.json`.

    A failure is a UserError. However this ends, it first stops what it has started.
    `plugins` are folders that hold the user's own methods.
    """
    if not superlink:
        job = job.anchored()
        if job.resume and (progress := stored_progress(job.out)):
            look_for_plugins(progress.plugin_folders)
    look_for_plugins(plugins)
    with TemporaryDirectory(prefix="fedrnc-", ignore_cleanup_errors=True) as scratch:
        if superlink:
            stream = _run_on(superlink, job, Path(scratch), listener)
        else:
            stream = _simulate(job, Path(scratch), listener)
    if stream.finished is None:
        raise UserError(stream.failure())
    return stream.finished.result


def _simulate(job: Job, scratch: Path, listener: Listener) -> Stream:
    # The folder will hold the run, so the ServerApp picks it up from there.
    config = {"job": job.model_copy(update={"resume": True}).model_dump_json()}
    flower.stage_app(scratch, config, [job.check().method], listener)
    with job.locked():
        settings = job.open(simulated=True).progress.settings
    listener(Started(folder=job.out))
    with (job.out / "flower.log").open("a", encoding="utf-8") as log:
        stream = Stream(log, listener)
        flower.simulate(scratch, [settings], stream)
    return stream


def _run_on(superlink: str, job: Job, scratch: Path, listener: Listener) -> Stream:
    if job.resume:  # the stored settings are on the server, which checks the values
        check_keys(job.values)
        classes_of(method := str(job.values.get("method") or Settings().method))
    else:
        method = job.check().method
    flower.stage_app(scratch, {"job": job.model_dump_json()}, [method], listener)
    environment = quiet_environment()
    with NamedTemporaryFile(
        "w", encoding="utf-8", prefix="fedrnc-", suffix=".log", delete=False
    ) as log:
        stream = Stream(log, listener)
        try:
            flower.submit(scratch, [superlink], environment, stream)
        finally:
            if stream.run_id and not (stream.finished or stream.error):
                stop = ["flwr", "stop", stream.run_id, superlink]
                with running(stop, environment, log) as process:
                    process.wait()
    return stream
