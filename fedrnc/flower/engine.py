"""Flower's simulation engine over our workers, with neither a SuperLink nor Ray.

Those two take most of half a minute to start, and one machine needs neither. The grid,
the store and the message loop are Flower's own.
"""

from collections.abc import Callable, Sequence
from copy import copy
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.config import get_fused_config_from_dir
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.task_pb2 import Task
from flwr.server.superlink.fleet.vce.backend import Backend
from flwr.server.superlink.fleet.vce.metrics import VceMetrics
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import RunRecord
from flwr.serverapp import ServerApp
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.superlink.federation import NoOpFederationManager

from fedrnc.flower import patches
from fedrnc.flower.commands import ACCEPTED
from fedrnc.flower.prompt_grid import PromptGrid
from fedrnc.flower.worker import Worker, enter_task

RUN_ID = TASK_ID = 1


def simulate(
    server: ServerApp,
    folder: Path,
    nodes: int,
    workers: Sequence[Worker],
    node_run_config: UserConfig,
) -> None:
    """Run the ServerApp with the folder's run config, and print as `flwr run` does.

    Flower's threads outlast the call, so the process should then exit.
    """
    enter_task(TASK_ID, RUN_ID, SUPERLINK_NODE_ID)
    engine, backend = patches.ENGINE.load(), _Backend(workers, node_run_config)
    patches.feed_every_worker(len(workers))
    grid, stores = _grid(len(workers))
    partitions = engine._register_nodes(nodes, stores)
    contexts = engine._register_node_info_stores(partitions, grid.run)
    loop = (
        ClientApp,
        lambda: backend,
        grid.addressees,
        stores,
        contexts,
        Event(),
        VceMetrics(),
    )
    Thread(target=engine.run_api, args=loop).start()
    print(f"{ACCEPTED}{RUN_ID}")
    config = get_fused_config_from_dir(folder, {})
    server(grid, Context(RUN_ID, 0, {}, RecordDict(), config))


class _Backend(Backend):
    """Hands each message to a worker that is idle."""

    def __init__(self, workers: Sequence[Worker], run_config: UserConfig) -> None:
        self._count, self._run_config = len(workers), run_config
        self._idle = SimpleQueue[Worker]()
        for worker in workers:
            self._idle.put(worker)

    def build(self, app_fn: Callable[[], ClientApp]) -> None:
        """Do nothing: each worker loads the app for itself."""

    def terminate(self) -> None:
        """Do nothing: whoever started the workers ends them."""

    @property
    def num_workers(self) -> int:
        return self._count

    def is_worker_idle(self) -> bool:
        return not self._idle.empty()

    def process_message(
        self, message: Message, context: Context
    ) -> tuple[Message, Context]:
        """Answer a message. If the worker has died, Flower replies with an error."""
        worker, given = self._idle.get(), copy(context)
        given.run_config = self._run_config
        try:
            reply, _ = worker.answer(TASK_ID, message, given)
            return reply, context  # FedRNC keeps nothing in a context
        finally:
            self._idle.put(worker)


def _grid(workers: int) -> tuple[PromptGrid, LinkStateFactory]:
    """Make a store that holds one run and its task, and a grid over that store."""
    stores = LinkStateFactory(
        FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
    )
    run, state = Run.create_empty(RUN_ID), stores.state()
    assert isinstance(state, InMemoryLinkState)
    run.primary_task_id, run.federation_id = TASK_ID, NOOP_FEDERATION_ID
    state.run_ids[RUN_ID] = RunRecord(run)
    state.task_store[TASK_ID] = Task(task_id=TASK_ID, run_id=RUN_ID)
    grid = PromptGrid(stores, workers)
    grid.set_run(run)
    return grid, stores
