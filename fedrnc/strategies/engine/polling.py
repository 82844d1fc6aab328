"""Keep Flower's simulation from searching all messages for every node.

Ten times a second, Flower 1.39 asks its store for each node's next message, and the
store checks all that are in flight each time. With thousands of nodes, that takes
longer than the sites' work. This is the one place that reaches past the Message API.
It changes no message, and on any other kind of grid it does nothing.
"""

from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid


def skip_idle_nodes(grid: Grid) -> None:
    """Have the store answer at once for a node that nothing has been sent to."""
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
