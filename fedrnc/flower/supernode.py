"""A patched `flower-supernode` with the same options: the child of `fedrnc site`."""

import os
import signal
import threading
import traceback

from flwr.supernode.cli import flower_supernode

from fedrnc.base.processes import when_orphaned
from fedrnc.flower import node_patches, patches


def main() -> None:
    """Run the SuperNode until it stops, or its parent does."""
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    threading.excepthook = _end_with_thread
    try:
        patches.lengthen_leases()
        patches.close_abandoned_tasks()
        patches.shorten_supernode_waits()
        patches.retry_parts_soon()
        node_patches.keep_connected()
        node_patches.name_the_caller()
        node_patches.forget_old_runs()
        flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # after an error, its HTTP thread would keep it alive and idle


def _end_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Without its heartbeat's thread, it would poll for ever and count as offline."""
    try:
        threading.__excepthook__(failure)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
