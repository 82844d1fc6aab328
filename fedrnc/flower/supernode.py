"""A patched `flower-supernode` with the same options: the child of `fedrnc site`."""

import os
import signal
import traceback

from flwr.supernode.cli import flower_supernode

from fedrnc.base.processes import when_orphaned
from fedrnc.flower import patches


def main() -> None:
    """Run the SuperNode until it stops, or its parent does."""
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    try:
        patches.lengthen_leases()
        patches.close_abandoned_tasks()
        patches.shorten_supernode_waits()
        patches.retry_parts_soon()
        flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # after an error, its HTTP thread would keep it alive and idle


if __name__ == "__main__":
    main()
