"""`flower-supernode`, as the child of `fedrnc site`. It takes the same options."""

import os
import signal
import traceback

from flwr.supercore.corestate import in_memory_corestate
from flwr.supernode.cli import flower_supernode

from fedrnc.deploy import children

# A task's lease and an upload's tell Flower that the executor has died. Ours takes the
# SuperNode with it, so they could only run out by mistake, when the machine sleeps.
LEASES = ("HEARTBEAT_PATIENCE", "OBJECT_PUSH_SESSION_TTL_SECONDS")


def main() -> None:
    children.when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))
    for lease in LEASES:
        setattr(in_memory_corestate, lease, getattr(in_memory_corestate, lease) * 10**6)
    try:
        flower_supernode()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # after an error, its HTTP thread would keep it alive and idle


if __name__ == "__main__":
    main()
