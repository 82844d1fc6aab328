"""Flower's ServerApp: settings in, the strategy run, results out."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from threading import Event

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrnc.base.errors import UserError, WorkerLostError, describe
from fedrnc.deploy import activity
from fedrnc.flower.patches import retry_parts_soon, skip_idle_nodes
from fedrnc.flower.steady_grid import steady
from fedrnc.model_store.store import ModelStore
from fedrnc.protocol.events import (
    CellEnded,
    Finished,
    Note,
    Started,
    as_json_lines,
    emit,
)
from fedrnc.results.cautions import cautions_on
from fedrnc.results.evaluation import examiner_for
from fedrnc.results.gate import baselines
from fedrnc.results.numbering import adopt, publish
from fedrnc.results.outputs import write_log, write_report, write_result
from fedrnc.results.protection import opening_notes
from fedrnc.results.result import Result, build_result
from fedrnc.results.summary import closing_lines
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.job import Job, Jobs
from fedrnc.runs.resume import check_without
from fedrnc.server.clean_data import clean_data
from fedrnc.server.courier import Courier
from fedrnc.server.dispatcher import Dispatcher
from fedrnc.server.roster import Roster, count_simulated_nodes
from fedrnc.server.strategy import ContinualStrategy
from fedrnc.server.trials import end_trial
from fedrnc.strategies.catalogue import build_method, first_weights
from fedrnc.strategies.checks import check_benchmark, check_method, check_tasks

log = logging.getLogger("flwr")
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Carry out the one job in the run config, or a sweep's `jobs`."""
    config = context.run_config
    skip_idle_nodes(grid)
    retry_parts_soon()
    with as_json_lines() if "events" in config else nullcontext(), steady(grid):
        if "jobs" in config:
            _sweep(grid, Jobs.model_validate_json(str(config["jobs"])))
        else:
            _single(grid, config)


def _single(grid: Grid, config: Mapping[str, bool | int | float | str]) -> None:
    try:
        job = Job.from_run_config(config)
        if job.values.get("trial.of"):
            _trial(grid, job)
            return
        with job.locked(), activity.recorded(job.out):
            checkpoint, result, courier = _run(grid, job)
            result = publish(job.out, checkpoint, result)
            write_report(job.out, checkpoint, result)
            write_result(job.out, result)
            courier.deliver()
    except (UserError, OSError) as error:
        emit(Note(kind="error", text=describe(error)))
        raise
    for line in closing_lines(result, job.out):
        emit(Note(kind="done", text=line))
    emit(Finished(result=result))


def _trial(grid: Grid, job: Job) -> None:
    """Fit one candidate of a comparison, which leaves no model and no report."""
    with job.locked():
        _, result, courier = _run(grid, job)
        write_result(job.out, result)
        end_trial(courier.roster)
    emit(Finished(result=result))


def _sweep(grid: Grid, sweep: Jobs) -> None:
    """Run a sweep's cells, a few at once so that no worker waits for a round to end."""
    broken = Event()  # Flower does not replace a worker that has died

    def run_cell(number: int, job: Job) -> None:
        if broken.is_set():
            return
        try:
            with job.locked():
                write_result(job.out, _run(grid, job)[1])
            emit(CellEnded(number=number))
        except WorkerLostError:
            broken.set()
        except (UserError, OSError) as error:
            emit(CellEnded(number=number, failure=describe(error)))
        except Exception as error:
            log.exception("%s failed", job.out)
            emit(CellEnded(number=number, failure=repr(error)))

    with ThreadPoolExecutor(sweep.at_once) as pool:
        for number, job in enumerate(sweep.jobs):
            pool.submit(run_cell, number, job)


def _run(grid: Grid, job: Job) -> tuple[Checkpoint, Result, Courier]:
    job.forget_at_once()
    nodes = count_simulated_nodes(Dispatcher(grid, job.federation()))
    checkpoint = job.open(simulated=nodes > 0, nodes=nodes)
    state, settings = checkpoint.state, checkpoint.state.settings
    saved = time.monotonic()
    if not checkpoint.records:
        checkpoint.records["weights"] = first_weights(settings, state.architecture)

    for note in opening_notes(state):
        emit(note)
    dispatcher = Dispatcher(grid, settings.federation, state.simulated)
    roster = Roster(dispatcher, state, job.out, job.excused)
    adopt(job.out, state)
    store, courier = ModelStore(job.out), Courier(roster, job.out)
    if store.exists() and not state.simulated:  # a missing site must not hold it up
        roster.refresh()
        courier.deliver()
    roster.gather()
    courier.deliver()
    if not state.simulated:
        check_without(state, job.stored(), state.members)
    check_method(settings, own_data=state.own_data)
    for member in state.active().values():
        check_tasks(settings, len(member.tasks[: settings.tasks]))
    check_benchmark(settings, own_data=state.own_data)
    examiner = examiner_for(state, job.out)

    def save() -> None:
        nonlocal saved
        before, saved = saved, time.monotonic()
        state.history.add_costs(saved - before, *dispatcher.take_traffic())
        checkpoint.save(job.out)
        write_log(job.out, state)

    emit(Started(folder=job.out))
    method = build_method(settings, state.architecture)
    clean = partial(clean_data, state, job.out, examiner.images)
    score = partial(examiner.score, checkpoint)
    earlier = baselines(store.catalogue()) if job.gated else []
    ContinualStrategy(method, checkpoint, roster, score, save, clean, earlier).start(
        grid
    )
    trial = settings.trial.of
    warnings = [] if trial else cautions_on(checkpoint, job.out, examiner.sketches)
    return checkpoint, build_result(checkpoint, examiner.test_split, warnings), courier
