"""The program that simulates a federation on this machine, and prints the run's log.

python -m fedrnc.launch.engine APP_FOLDER DEMAND
"""

import os
import shutil
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.memory import without_gc
from fedrnc.base.processes import kill_own_group, when_orphaned
from fedrnc.flower.bundles import CLIENT_APP, SERVER_APP
from fedrnc.flower.engine import simulate
from fedrnc.flower.worker import PROCESSES, Worker
from fedrnc.launch.resources import Demand
from fedrnc.protocol.events import AS_JSON, Note, print_json


def main(folder: Path, demand: Demand) -> None:
    """Run the app in this folder to its end, and exit."""
    sys.path.insert(0, str(folder))  # for its plug-ins
    with without_gc():  # the workers share all that is imported before they fork
        server, _ = map(resolve_name, (SERVER_APP, CLIENT_APP))
        import_module("fedrnc.site.client.step")
    try:
        gpus = demand.gpu_of_each(_visible_gpus(demand.device))
        with ExitStack() as stack:
            workers = [stack.enter_context(_worker(folder, gpu)) for gpu in gpus]
            when_orphaned(partial(_leave, folder))
            simulate(server, folder, demand.nodes, workers, {**AS_JSON})
    except UserError as error:
        traceback.print_exc()
        print_json(Note(kind="error", text=str(error)))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # Flower's threads would take another second to stop


def _leave(folder: Path) -> None:
    """End, and delete the app, as the launcher would have if it had not been killed."""
    shutil.rmtree(folder, ignore_errors=True)
    kill_own_group()


def _worker(folder: Path, gpu: str) -> Worker:
    return Worker(CLIENT_APP, folder, {"CUDA_VISIBLE_DEVICES": gpu}, fork=True)


def _visible_gpus(device: str) -> list[str]:
    """Name the GPUs. A process that has used CUDA cannot fork, so another asks."""
    if device == "cpu":
        return []
    with ProcessPoolExecutor(1, PROCESSES) as other:
        count = other.submit(learning.devices.count_gpus, device).result()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return allowed.split(",")[:count] if allowed else [*map(str, range(count))]


if __name__ == "__main__":
    main(Path(sys.argv[1]), Demand.model_validate_json(sys.argv[2]))
