"""Start a run, and wait for its result. Nothing here prints or exits."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from fedrnc.base.clock import RECOVERY
from fedrnc.base.errors import UserError
from fedrnc.base.processes import quiet_environment, running
from fedrnc.launch import flower
from fedrnc.launch.pauses import CARRYING_ON, Watch
from fedrnc.launch.stream import Listener, Stream, ignore
from fedrnc.protocol.events import Started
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
    `plugins` are folders that hold the user's own methods. A run that a pause has
    ended goes on from its checkpoint.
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


def _outlasting_pauses(submit: Callable[[], tuple[Stream, bool]]) -> Result:
    """Submit until the run ends by anything but a pause, which `submit` tells."""
    stream, paused = submit()
    context = ""
    while paused and not stream.finished:
        stream.listener(CARRYING_ON)
        stream, paused = submit()
        context = "" if stream.started else "the run could not go on after a pause: "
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
        stream, watch = Stream(log, listener), Watch()
        flower.simulate(scratch, [state.settings], stream, idle=idle)
        return stream, watch.paused_here()

    with (job.out / "flower.log").open("a", encoding="utf-8") as log:
        return _outlasting_pauses(submit)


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
        stream, watch = Stream(log, listener), Watch()
        streams.append(stream)
        try:
            flower.submit(scratch, [superlink], environment, stream)
            if stream.finished:
                return stream, False
            return stream, watch.paused_on(superlink, environment, stream)
        finally:
            if stream.run_id and not (stream.finished or stream.error):
                stop = ["flwr", "stop", stream.run_id, superlink]
                with running(stop, environment, log) as process:
                    process.wait()

    with NamedTemporaryFile(
        "w", encoding="utf-8", prefix="fedrnc-", suffix=".log", delete=False
    ) as log:
        return _outlasting_pauses(submit)
