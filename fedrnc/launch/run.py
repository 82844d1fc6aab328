"""`fedrnc run`: check the job, hand it to Flower, and say how it ended."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from fedrnc.base.errors import UserError
from fedrnc.base.processes import quiet_environment, running
from fedrnc.cli.watch import Watcher
from fedrnc.launch.flower import simulate, stage_app, stream
from fedrnc.launch.job import Job

INTERRUPTED = 130


def run_job(job: Job, superlink: str | None) -> None:
    job.check()
    with TemporaryDirectory(prefix="fedrnc-", ignore_cleanup_errors=True) as scratch:
        if superlink:
            _run_on(superlink, job, Path(scratch))
        else:
            _simulate(job.anchored(), Path(scratch))


def _simulate(job: Job, scratch: Path) -> None:
    with job.locked():
        settings = job.open(simulated=True).progress.settings
    # The folder now holds the run, so the ServerApp picks it up from there.
    config = {"job": job.model_copy(update={"resume": True}).model_dump_json()}
    with (job.out / "flower.log").open("a", encoding="utf-8") as log:
        watcher = Watcher(log)
        watcher.folder = str(job.out)
        with _ending(watcher, []):
            simulate(scratch, config, [settings], watcher)


def _run_on(superlink: str, job: Job, scratch: Path) -> None:
    stage_app(scratch / "app", {"job": job.model_dump_json()}, [job.check().method])
    environment = quiet_environment()
    with NamedTemporaryFile(
        "w", encoding="utf-8", prefix="fedrnc-", suffix=".log", delete=False
    ) as log:
        watcher = Watcher(log)
        with _ending(watcher, ["--superlink", superlink]):
            try:
                stream(watcher, scratch / "app", [superlink], environment)
            finally:
                if watcher.run_id and not (watcher.closing or watcher.error):
                    stop = ["flwr", "stop", watcher.run_id, superlink]
                    with running(stop, environment, log) as process:
                        process.wait()


@contextmanager
def _ending(watcher: Watcher, options: list[str]) -> Iterator[None]:
    """Print the summary, or what went wrong and how to carry on."""

    def how_to_resume() -> str:
        if watcher.folder is None:
            return ""
        command = ["fedrnc", "run", "--resume", "--out", watcher.folder, *options]
        return f"\nTo continue: {shlex.join(command)}"

    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped.{how_to_resume()}", file=sys.stderr)
        sys.exit(INTERRUPTED)
    if not watcher.closing:
        cause = (
            "the run ended early" if watcher.run_id else f"Flower: {watcher.last_line}"
        )
        raise UserError(
            (watcher.error or f"{cause}; see {watcher.log.name}") + how_to_resume()
        )
    print("\n".join(watcher.closing))
