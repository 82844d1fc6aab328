"""A patched `flower-supernode` with the same options: the child of `fedrnc site`."""

import os
import signal
import threading
import traceback

import grpc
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
        if not _is_refusal(failure.exc_value):
            threading.__excepthook__(failure)
    finally:
        os._exit(1)


def _is_refusal(error: BaseException | None) -> bool:
    """Whether the server has refused the site, whose own process then says why."""
    refused = grpc.StatusCode.UNAUTHENTICATED
    return isinstance(error, grpc.RpcError) and error.code() == refused


if __name__ == "__main__":
    main()
