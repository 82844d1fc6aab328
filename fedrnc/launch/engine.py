"""Flower's simulation engine as one program, with neither a SuperLink nor Ray.

    python -m fedrnc.launch.engine APP_FOLDER DEMAND

Those two take most of half a minute to start, and one machine needs neither. Flower's
grid, store and message loop are unchanged. Like `flwr run --stream`, it prints the log.
"""

import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Event, Thread

from flwr.app import Context, RecordDict
from flwr.common.config import get_fused_config_from_dir
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.task_pb2 import Task
from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.fleet.vce.metrics import VceMetrics
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import RunRecord
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.memory import without_gc
from fedrnc.launch.resources import Demand
from fedrnc.launch.stream import ACCEPTED
from fedrnc.launch.workers import PROCESSES, Workers, identify_task
from fedrnc.protocol.events import Note, as_json_lines, emit

SERVER, CLIENT = "fedrnc.server_app", "fedrnc.client_app"


class Brisk(Event):
    """Flower waits on its stop event between two looks for new messages."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.pause = min(0.005 + nodes * 5e-5, 0.1)  # each look asks for every node

    def wait(self, timeout: float | None = None) -> bool:
        return super().wait(self.pause)


def main(folder: Path, demand: Demand) -> None:
    """Run the app in this folder to its end, and exit."""
    sys.path.insert(0, str(folder))  # for its plug-ins
    with without_gc():  # the workers share all that is imported before they fork
        server, client = (import_module(name).app for name in (SERVER, CLIENT))
        import_module("fedrnc.site.client.step")
    try:
        gpus = _visible_gpus(demand.device)
    except UserError as error:
        with as_json_lines():
            return emit(Note(kind="error", text=str(error)))
    workers = Workers(CLIENT, demand.gpu_of_each(gpus))
    try:
        identify_task(SUPERLINK_NODE_ID)
        grid, stores = _grid()
        nodes = vce_api._register_nodes(demand.nodes, stores)
        contexts = vce_api._register_node_info_stores(nodes, grid.run)
        pool = partial(ThreadPoolExecutor, workers.num_workers)  # Flower's stops at 32
        vars(vce_api).update(ThreadPoolExecutor=pool)
        loop = (lambda: client, lambda: workers, nodes, stores, contexts)
        stop = Brisk(demand.nodes)
        Thread(target=vce_api.run_api, args=(*loop, stop, VceMetrics())).start()
        print(f"{ACCEPTED}{grid.run.run_id}")
        config = get_fused_config_from_dir(folder, {})
        server(grid, Context(grid.run.run_id, 0, {}, RecordDict(), config))
    except Exception:
        traceback.print_exc()
    finally:
        workers.terminate()
        os._exit(0)  # Flower's threads would take another second to stop


def _visible_gpus(device: str) -> list[str]:
    """Their names. A process that has used CUDA cannot fork, so another one asks."""
    if device == "cpu":
        return []
    with ProcessPoolExecutor(1, PROCESSES) as other:
        count = other.submit(learning.devices.count_gpus, device).result()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return allowed.split(",")[:count] if allowed else [*map(str, range(count))]


def _grid() -> tuple[InMemoryGrid, LinkStateFactory]:
    stores = LinkStateFactory(
        FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory()
    )
    run, state = Run.create_empty(run_id=1), stores.state()
    assert isinstance(state, InMemoryLinkState)
    run.primary_task_id, run.federation_id = 1, NOOP_FEDERATION_ID
    state.run_ids[1], state.task_store[1] = RunRecord(run), Task(task_id=1, run_id=1)
    grid = InMemoryGrid(stores)
    grid.set_run(run)
    return grid, stores


if __name__ == "__main__":
    main(Path(sys.argv[1]), Demand.model_validate_json(sys.argv[2]))
