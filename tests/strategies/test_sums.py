"""Records that the engine adds up."""

import numpy as np
import pytest

from fedrnc.methods import Replay, Reply, Sum
from fedrnc.protocol import wire
from fedrnc.protocol.messages import Summary
from fedrnc.strategies.interface.sums import add_up
from tests.by_hand import updated
from tests.faults import at_site_2
from tests.grid import rounds, run


def average(current, *updates):
    replies = (Reply({"weights": w}, Summary(samples=n)) for w, n in updates)
    phase = Replay(None, None).training("train", 1)
    return updated(phase, {"weights": current}, replies)["weights"]


def test_averaging_keeps_shapes_and_types():
    def state(mean, steps):
        return {"mean": np.full((2, 1), mean, np.float32), "steps": np.array(steps)}

    mean = average(state(9, 9), (state(0, 1), 1), (state(4, 2), 3))
    for key, value in state(3, 2).items():
        np.testing.assert_array_equal(mean[key], value, strict=True)


def test_a_site_without_samples_has_no_weight():
    one, five, nine = ({"w": np.array([value])} for value in (1.0, 5.0, 9.0))
    assert average(nine, (one, 2), (five, 0))["w"] == 1
    assert average(nine, (five, 0))["w"] == 9


def test_a_method_sees_the_total_of_a_sum_and_each_sites_other_records():
    def reply(site, means, counts):
        record = {"means": np.array(means), "counts": np.array(counts)}
        return Reply({"plain": record, "by-row": record, "own": record}, site=site)

    def template(records):
        return {"means": np.zeros((2, 1)), "counts": np.zeros(2)}

    sends = {"plain": Sum(template), "by-row": Sum(template, weight="counts")}
    replies = [reply("a", [[1], [2]], [3, 0]), reply("b", [[10], [20]], [1, 2])]
    totals = add_up(sends | {"own": template}, {}, replies)
    assert totals.sums["plain"]["means"].tolist() == [[11], [22]]
    assert totals.sums["by-row"]["means"].tolist() == [[13], [40]]
    assert totals.sums["by-row"]["counts"].tolist() == [4, 2]
    assert [(r.site, [*r.records]) for r in totals.replies] == [
        ("a", ["own"]),
        ("b", ["own"]),
    ]


@pytest.mark.parametrize(("key", "factor"), [("means", 50), ("counts", -1)])
def test_a_sum_beyond_its_bound_is_left_out(tmp_path, key, factor):
    def inflate(message, answer):
        reply = answer()
        record = wire.unpacked(reply.content["prototypes"])
        reply.content["prototypes"] = wire.packed(record | {key: factor * record[key]})
        return reply

    run(tmp_path, {"method": "fedrnc-plus", "tasks": 1}, at_site_2({1}, inflate))
    assert rounds(tmp_path)[0]["left_out"] == {
        "site-2": "its prototypes are out of bounds"
    }
