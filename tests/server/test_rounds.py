"""What a round's outcome depends on, and what it does not."""

from tests.grid import DirectGrid, request_in, run


def test_the_order_of_replies_and_the_batch_size_change_no_weight(tmp_path, unbroken):
    grid = DirectGrid.simulating(backwards=True)
    result = run(tmp_path, {"federation.batch": 2}, grid)
    assert result["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert max(grid.batches) == 2


def test_a_slow_site_keeps_no_other_waiting(tmp_path):
    """With room for two messages, the third goes out while the second is at work."""
    held = {}

    def hold_the_second(message, answer):
        site = grid.nodes[message.metadata.dst_node_id]["partition-id"]
        if request_in(message) and site == 1:
            held[message.metadata.message_id] = answer()
            return None
        if site == 2:
            grid.replies |= held
        return answer()

    grid = DirectGrid.simulating(intercept=hold_the_second)
    values = {"tasks": 1, "federation.batch": 2, "federation.deadline": 1}
    assert run(tmp_path, values, grid)["left_out"] == {}


def test_another_seed_gives_other_weights(tmp_path, unbroken):
    assert run(tmp_path, {"seed": 1})["weights_sha256"] != unbroken[1]["weights_sha256"]


def test_a_class_has_one_index_and_old_indices_never_move(unbroken):
    _, result, grid = unbroken
    tables = [order.classes for order in filter(None, map(request_in, grid.sent))]
    assert len(tables[0]) < len(tables[-1]) == len(set(tables[-1]))
    assert all(table == result["classes"][: len(table)] for table in tables)
