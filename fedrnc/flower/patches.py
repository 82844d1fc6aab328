"""Keep Flower 1.39's polling from costing more than the sites' work.

This is the one place where the apps reach past the Message API. It changes no message,
and does nothing in a Flower that lacks what it looks for.
"""

import sys
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid


def retry_parts_soon() -> None:
    """Flower waits a second for a message's part whose upload it has just missed."""
    module = sys.modules.get("flwr.supercore.inflatable.inflatable_utils")
    defaults = getattr(getattr(module, "pull_objects", None), "__kwdefaults__", None)
    if defaults and "initial_backoff" in defaults:
        defaults["initial_backoff"] = 0.05  # it doubles with each try


def skip_idle_nodes(grid: Grid) -> None:
    """Have the store answer at once for a node that nothing has been sent to.

    A simulation keeps asking its store for each node's next message, and the store
    checks all that are in flight each time.
    """
    store: Any = getattr(grid, "state", None)
    if not hasattr(store, "message_ins_store"):
        return
    put, search = store.store_message_ins, store.get_message_ins
    addressed: set[int] = set()

    def noting(message: Message) -> Any:
        name = put(message)
        addressed.add(message.metadata.dst_node_id)
        return name

    def unless_idle(node_id: int, *more: Any, **options: Any) -> Any:
        if node_id not in addressed:
            return []
        addressed.discard(node_id)  # first, or a message stored meanwhile is missed
        if found := search(node_id, *more, **options):
            addressed.add(node_id)  # it may have more
        return found

    store.store_message_ins, store.get_message_ins = noting, unless_idle
