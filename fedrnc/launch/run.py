"""Start a run, and wait for its result. Nothing here prints or exits."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from fedrnc.base.clock import RECOVERY
from fedrnc.base.errors import UserError
from fedrnc.flower import commands
from fedrnc.flower.environment import quiet_environment
from fedrnc.launch import flower
from fedrnc.launch.stream import CARRYING_ON, Stream, ignore
from fedrnc.protocol.events import Listener, Started
from fedrnc.results.result import Result
from fedrnc.runs.checkpoint import stored_state
from fedrnc.runs.job import Job
from fedrnc.runs.plugins import look_for_plugins
from fedrnc.runs.resume import is_idle
from fedrnc.settings.sections import Settings
from fedrnc.strategies.catalogue import classes_of
from fedrnc.strategies.checks import check_keys


def run(
    job: Job,
    *,
    superlink: str | None = None,
    plugins: Iterable[Path] = (),
    listener: Listener = ignore,
) -> Result:
    """Run in a Flower of our own, or on a SuperLink, and return `result.json`.

    A failure is a UserError. However this ends, it first stops what it has started.
    `plugins` are folders that hold the user's own methods. A run that Flower has
    given up, as after a pause, goes on from its checkpoint.
    """
    if not superlink:
        job = job.anchored()
        if job.resume and (state := stored_state(job.out)):
            look_for_plugins(state.plugin_folders)
    look_for_plugins(plugins)
    with TemporaryDirectory(prefix="fedrnc-", ignore_cleanup_errors=True) as scratch:
        if superlink:
            return _run_on(superlink, job, Path(scratch), listener)
        return _simulate(job, Path(scratch), listener)


def _until_ended(submit: Callable[[], tuple[Stream, bool]]) -> Result:
    """Submit the run again for as long as `submit` says that it should go on."""
    stream, go_on = submit()
    context = ""
    while go_on and not stream.finished:
        stream.listener(CARRYING_ON)
        stream, go_on = submit()
        context = "" if stream.started else "the run could not go on: "
    if stream.finished is None:
        raise UserError(context + stream.failure())
    return stream.finished.result


def _simulate(job: Job, scratch: Path, listener: Listener) -> Result:
    # The folder will hold the run, so the ServerApp picks it up from there.
    config = {"job": job.model_copy(update={"resume": True}).model_dump_json()}
    flower.stage_app(scratch, config, [job.check().method], listener)
    with job.locked():
        before = job.stored()
        state = job.open(simulated=True).state
        idle = is_idle(state, before, job.out)
    listener(Started(folder=job.out))

    def submit() -> tuple[Stream, bool]:
        stream = Stream(log, listener)
        flower.simulate(scratch, [state.settings], stream, idle=idle)
        return stream, stream.paused()

    with (job.out / "flower.log").open("a", encoding="utf-8") as log:
        return _until_ended(submit)


def _run_on(superlink: str, job: Job, scratch: Path, listener: Listener) -> Result:
    if job.resume:  # the stored settings are on the server, which checks the values
        check_keys(job.values)
        classes_of(method := str(job.values.get("method") or Settings().method))
    else:
        method = job.check(simulated=False).method
    flower.stage_app(scratch, {"job": job.model_dump_json()}, [method], listener)
    environment, streams = quiet_environment(), list[Stream]()

    def submit() -> tuple[Stream, bool]:
        if streams:  # the sites reconnect, and the old ServerApp leaves the folder
            time.sleep(RECOVERY)
        if any(earlier.started for earlier in streams):
            resumed = job.model_copy(update={"resume": True})
            flower.configure_app(scratch, {"job": resumed.model_dump_json()})
        stream = Stream(log, listener)
        streams.append(stream)
        try:
            flower.submit(scratch, [superlink], environment, stream)
            if stream.finished:
                return stream, False
            paused, status = stream.paused(), None
            if stream.run_id and (paused or not stream.error):
                status = commands.status(stream.run_id, superlink, environment)
            if paused:
                return stream, status != commands.STOPPED
            # The server was paused, or has died. A fault that repeats ends no round.
            hopeful = stream.advanced or len(streams) == 1
            return stream, status == commands.FAILED and hopeful
        finally:
            if stream.run_id and not (stream.finished or stream.error):
                commands.stop(stream.run_id, superlink, environment, log)

    with NamedTemporaryFile(
        "w", encoding="utf-8", prefix="fedrnc-", suffix=".log", delete=False
    ) as log:
        return _until_ended(submit)
