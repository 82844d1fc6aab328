"""Flower's ServerApp: settings in, the strategy run, results out."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrnc.base.errors import UserError, WorkerLostError, describe
from fedrnc.launch.job import Job, Jobs
from fedrnc.learning.models import initial_weights
from fedrnc.protocol.events import CELL, DONE, ERROR, STARTED, say
from fedrnc.results.evaluation import examiner_for
from fedrnc.results.outputs import write_log, write_model_and_report, write_result
from fedrnc.results.result import Result, build_result
from fedrnc.results.summary import closing_lines
from fedrnc.strategies.catalogue import build_method, check_method, check_tasks
from fedrnc.strategies.engine.checkpoint import Checkpoint
from fedrnc.strategies.engine.dispatcher import Dispatcher
from fedrnc.strategies.engine.roster import Roster, count_simulated_nodes
from fedrnc.strategies.engine.strategy import ContinualStrategy

log = logging.getLogger("flwr")
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    if "jobs" in context.run_config:
        _sweep(grid, Jobs.model_validate_json(str(context.run_config["jobs"])))
        return
    try:
        job = Job.from_run_config(context.run_config)
        with job.locked():
            checkpoint, result = _run(grid, job)
            write_model_and_report(job.out, checkpoint, result)
            write_result(job.out, result)
    except (UserError, OSError) as error:
        say(ERROR + describe(error))
        raise
    for line in closing_lines(result, job.out):
        say(DONE + line)


def _sweep(grid: Grid, sweep: Jobs) -> None:
    """Run a sweep's cells, a few at once so that no worker waits for a round to end."""
    broken = Event()  # Flower does not replace a worker that has died

    def run_cell(number: int, job: Job) -> None:
        if broken.is_set():
            return
        try:
            with job.locked():
                write_result(job.out, _run(grid, job)[1])
            say(f"{CELL}{number}")
        except WorkerLostError:
            broken.set()
        except (UserError, OSError) as error:
            say(f"{CELL}{number} {describe(error)}")
        except Exception as error:
            log.exception("%s failed", job.out)
            say(f"{CELL}{number} {error!r}")

    with ThreadPoolExecutor(sweep.at_once) as pool:
        for number, job in enumerate(sweep.jobs):
            pool.submit(run_cell, number, job)


def _run(grid: Grid, job: Job) -> tuple[Checkpoint, Result]:
    nodes = count_simulated_nodes(Dispatcher(grid, job.check().federation))
    checkpoint = job.open(simulated=nodes > 0, nodes=nodes)
    progress, settings = checkpoint.progress, checkpoint.progress.settings
    began = time.monotonic() - progress.seconds
    if not checkpoint.records:
        checkpoint.records["weights"] = initial_weights(progress.design, settings.seed)

    dispatcher = Dispatcher(grid, settings.federation, progress.simulated)
    dispatcher.bytes_up, dispatcher.bytes_down = progress.bytes_up, progress.bytes_down
    roster = Roster(dispatcher, progress, job.out, progress.simulated)
    roster.gather()
    check_method(settings, own_data=progress.own_data)
    for member in progress.active().values():
        check_tasks(settings, len(member.tasks[: settings.tasks]))
    examiner = examiner_for(progress, job.out)

    def save(checkpoint: Checkpoint) -> None:
        progress.seconds = time.monotonic() - began
        progress.bytes_up, progress.bytes_down = (
            dispatcher.bytes_up,
            dispatcher.bytes_down,
        )
        checkpoint.save(job.out)
        write_log(job.out, progress)

    say(f"{STARTED}{job.out}")
    method = build_method(settings, progress.design)
    ContinualStrategy(method, checkpoint, roster, examiner.score, save).start(grid)
    return checkpoint, build_result(checkpoint, examiner.test_split)
