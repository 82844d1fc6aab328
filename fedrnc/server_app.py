"""Flower's ServerApp: settings in, the strategy run, results out."""

import time

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrnc.errors import UserError, describe
from fedrnc.job import Job
from fedrnc.learning.models import initial_weights
from fedrnc.log import DONE, ERROR, STARTED, say
from fedrnc.results.evaluation import examiner_for
from fedrnc.results.outputs import write_log, write_results
from fedrnc.results.summary import closing_lines
from fedrnc.strategies.catalogue import NO_TRUTH, build_method, sees_the_truth
from fedrnc.strategies.checkpoint import Checkpoint
from fedrnc.strategies.courier import Courier
from fedrnc.strategies.roster import Roster, count_simulated_nodes
from fedrnc.strategies.strategy import ContinualStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        job = Job.from_run_config(context.run_config)
        with job.locked():
            _run(grid, job)
    except (UserError, OSError) as error:
        say(ERROR + describe(error))
        raise


def _run(grid: Grid, job: Job) -> None:
    nodes = count_simulated_nodes(Courier(grid, job.check().federation))
    checkpoint = job.open(simulated=nodes > 0, nodes=nodes)
    progress, settings = checkpoint.progress, checkpoint.progress.settings
    began = time.monotonic() - progress.seconds
    if not checkpoint.records:
        name, size = settings.model.name, settings.data.size
        checkpoint.records["weights"] = initial_weights(name, size, settings.seed)

    courier = Courier(grid, settings.federation)
    courier.bytes_up, courier.bytes_down = progress.bytes_up, progress.bytes_down
    roster = Roster(courier, progress, job.out, simulated=nodes > 0)
    roster.gather()
    if progress.own_data and sees_the_truth(settings):
        raise UserError(NO_TRUTH)
    examiner = examiner_for(progress, job.out)

    def save(checkpoint: Checkpoint) -> None:
        progress.seconds = time.monotonic() - began
        progress.bytes_up, progress.bytes_down = courier.bytes_up, courier.bytes_down
        checkpoint.save(job.out)
        write_log(job.out, progress)

    say(f"{STARTED}{job.out}")
    method = build_method(settings)
    ContinualStrategy(method, checkpoint, roster, examiner.score, save).start(grid)
    result = write_results(job.out, checkpoint, examiner.test_split)
    for line in closing_lines(result, job.out):
        say(DONE + line)
