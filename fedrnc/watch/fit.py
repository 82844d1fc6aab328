"""One fit, in a process of its own, so that a watcher stays small and outlives it.

python -m fedrnc.watch.fit FOLDER
"""

import os
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedrnc.base.errors import UserError, describe
from fedrnc.base.names import printable
from fedrnc.base.processes import running_module, when_orphaned
from fedrnc.runs.job import Job
from fedrnc.storage import write_atomically
from fedrnc.watch.record import HOME

MODULE = "fedrnc.watch.fit"
ORDER, ENDING = "order.json", "ending.json"
GRACE = 8  # seconds in which to stop Flower's run; Docker kills after ten


class Order(BaseModel):
    """What `fedrnc run` was given."""

    job: Job
    source: str | None = None
    superlink: str | None = None


class Ending(BaseModel):
    """A fit's `result.json`, or why there is none."""

    result: dict[str, Any] = {}
    error: str = ""


def fit(order: Order, quietly: bool = False) -> Ending:
    """Carry out a run. Its temporary files last until the next, if it fails."""
    scratch = order.job.out / HOME / "fit"
    shutil.rmtree(scratch, ignore_errors=True)
    write_atomically(scratch / ORDER, order.model_dump_json().encode())
    environment = os.environ | {"TMPDIR": str(scratch)}
    with ExitStack() as stack:
        log = stack.enter_context((scratch / "output.log").open("w"))
        output = log if quietly else 2  # the standard output is for events alone
        child = running_module(
            MODULE, [str(scratch)], environment, output=output, grace=GRACE
        )
        status = stack.enter_context(child).wait()
    if not (scratch / ENDING).exists():
        return Ending(error=f"the fit's process ended with status {status}")
    ending = Ending.model_validate_json((scratch / ENDING).read_bytes())
    if not ending.error:
        shutil.rmtree(scratch, ignore_errors=True)
    return ending


def main(scratch: Path) -> None:
    """Carry out the order in this folder, unless the watcher ends first."""
    from fedrnc.launch.monitor import Monitor

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    order = Order.model_validate_json((scratch / ORDER).read_bytes())
    try:
        result = Monitor(order.job, order.source, order.superlink).follow()
        ending = Ending(result=result)
    except (UserError, OSError) as error:
        ending = Ending(error=printable(describe(error)))
    write_atomically(scratch / ENDING, ending.model_dump_json().encode())


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(Path(sys.argv[1]))
