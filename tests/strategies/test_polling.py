"""The shortcut through Flower's store of messages."""

from types import SimpleNamespace

from flwr.server.superlink.linkstate import InMemoryLinkState

from fedrnc.flower.patches import skip_idle_nodes


class Store:
    """Flower's own has these three members, as the last test checks."""

    def __init__(self):
        self.message_ins_store, self.searches = [], 0

    def store_message_ins(self, message):
        self.message_ins_store.append(message)

    def get_message_ins(self, node_id, limit):
        self.searches += 1
        found = [m for m in self.message_ins_store if m.metadata.dst_node_id == node_id]
        return [
            self.message_ins_store.pop(self.message_ins_store.index(m))
            for m in found[:limit]
        ]


def test_every_message_arrives_and_idle_nodes_cost_no_search():
    skip_idle_nodes(grid := SimpleNamespace(state=Store()))
    for number, node in enumerate([7, 7, 500]):
        metadata = SimpleNamespace(dst_node_id=node)
        grid.state.store_message_ins(SimpleNamespace(metadata=metadata, number=number))
    found = [
        message.number
        for _ in range(4)
        for node in range(1000)
        for message in grid.state.get_message_ins(node_id=node, limit=1)
    ]
    assert (found, grid.state.searches) == ([0, 2, 1], 5)


def test_flowers_store_still_has_what_is_wrapped():
    store = InMemoryLinkState(SimpleNamespace(), None)
    skip_idle_nodes(SimpleNamespace(state=store))
    assert {"store_message_ins", "get_message_ins"} <= {*vars(store)}
