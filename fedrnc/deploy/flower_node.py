"""`flower-supernode`, as the child of `fedrnc site`. It takes the same options."""

import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flwr.supercore.corestate import in_memory_corestate
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode

from fedrnc.deploy import children
from fedrnc.flower.patches import retry_parts_soon

# A task's lease and an upload's tell Flower that the executor has died. Ours takes the
# SuperNode with it, so they could only run out by mistake, when the machine sleeps.
LEASES = ("HEARTBEAT_PATIENCE", "OBJECT_PUSH_SESSION_TTL_SECONDS")
SOONEST, BREATH = 0.1, 0.02  # seconds between two looks: at the server, and here
_receive = start_client_internal._pull_and_store_message


def receive(
    *,
    pull_object: Callable[[int, str], bytes],
    confirm_message_received: Callable[[int, str], None],
    **others: Any,
) -> int | None:
    """If a run ends while its message arrives, Flower would leave the task open.

    The executor would then wait for the rest of that message, and answer no other.
    """

    def pull(run: int, name: str) -> bytes:
        try:
            return pull_object(run, name)
        except RunNotRunningException as error:  # which Flower's clean-up misses
            raise ConnectionError("its run has ended") from error

    def confirm(run: int, name: str) -> None:
        with suppress(RunNotRunningException):  # it is whole, so its task has begun
            confirm_message_received(run, name)

    return _receive(pull_object=pull, confirm_message_received=confirm, **others)


class Pace:
    """Stands in for `time` in Flower's loop, which waits 3 s after every reply.

    The next message mostly comes at once. If not, the waits grow back to Flower's.
    """

    def __init__(self) -> None:
        self.busy = time.monotonic()

    def sleep(self, seconds: float) -> None:
        if seconds < 1:  # it waits for the site's own reply
            self.busy = time.monotonic()
            time.sleep(BREATH)
        else:
            time.sleep(min(SOONEST + (time.monotonic() - self.busy) / 10, seconds))


def main() -> None:
    children.when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    for lease in LEASES:
        setattr(in_memory_corestate, lease, getattr(in_memory_corestate, lease) * 10**6)
    vars(start_client_internal).update(_pull_and_store_message=receive, time=Pace())
    retry_parts_soon()
    try:
        flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # after an error, its HTTP thread would keep it alive and idle


if __name__ == "__main__":
    main()
