"""Start a run, and wait for its result. Nothing here prints or exits."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from fedrnc.base.errors import UserError
from fedrnc.launch import flower
from fedrnc.launch.deployed import run_on
from fedrnc.launch.stream import Stream, ignore
from fedrnc.launch.unchanged import Receipt
from fedrnc.protocol.events import Listener, Started
from fedrnc.results.result import Result
from fedrnc.runs.checkpoint import stored_state
from fedrnc.runs.job import Job
from fedrnc.runs.plugins import look_for_plugins
from fedrnc.runs.resume import is_idle
from fedrnc.storage import write_atomically
from fedrnc.strategies.catalogue import refits

MOST_LOG = 2**21  # bytes


def run(
    job: Job,
    *,
    superlink: str | None = None,
    plugins: Iterable[Path] = (),
    listener: Listener = ignore,
) -> Result:
    """Run in a Flower of our own, or on a SuperLink, and return `result.json`.

    A failure is a UserError. However this ends, it first stops what it has started.
    `plugins` are folders that hold the user's own methods. A run goes on from its
    checkpoint after a pause, and on a SuperLink also after the server's death.
    """
    if not superlink:
        job = job.anchored()
        if job.resume and (state := stored_state(job.out)):
            look_for_plugins(state.plugin_folders)
    look_for_plugins(plugins)
    if superlink:
        return run_on(superlink, job, listener)
    receipt = Receipt.begin(settings := job.check(), job.out)
    if job.resume and (result := receipt.replay(job, listener)):
        return result
    with TemporaryDirectory(prefix="fedrnc-", ignore_cleanup_errors=True) as scratch:
        # The folder will hold the run, so the ServerApp picks it up from there.
        opened = job.model_copy(update={"resume": True, "scanned": True})
        config = {"job": opened.model_dump_json()}
        flower.stage_app(Path(scratch), config, [settings.method], listener)
        result = _simulate(job, Path(scratch), listener, receipt)
    receipt.leave(job.out, result)
    return result


def _simulate(job: Job, scratch: Path, listener: Listener, receipt: Receipt) -> Result:
    with job.locked():
        before = job.stored()
        state = job.open(simulated=True, note=receipt.note).state
        idle = is_idle(state, before, job.out)
        # What an incremental site plans, and warns of, depends on its state too.
        stateful = state.settings.data.sites and not refits(state.settings.method)
        receipt.lasting &= idle or not (job.resume and stateful)
        _shorten(job.out / "flower.log")
    listener(Started(folder=job.out))
    with (job.out / "flower.log").open("a", encoding="utf-8") as log:
        while True:
            stream = Stream(log, listener)
            flower.simulate(scratch, [state.settings], stream, idle=idle)
            if stream.finished:
                return stream.finished.result
            if not stream.paused():
                raise UserError(stream.failure())
            listener(stream.carrying_on())


def _shorten(log: Path) -> None:
    """Drop the older half of a log to which many resumes have added."""
    if log.exists() and log.stat().st_size > MOST_LOG:
        write_atomically(log, log.read_bytes()[-MOST_LOG // 2 :].partition(b"\n")[2])
