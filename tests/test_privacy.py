"""What crosses the wire."""

import json

import pytest

from fedrnc.errors import UserError
from fedrnc.protocol import Reply
from fedrnc.strategies import fedavg
from tests.grid import DirectGrid, order_in, run

COUNTS = {"seen", "wrong", "caught", "changed", "mended", "trusted", "trusted_right"}


@pytest.mark.parametrize("method", ["fedrnc", "replay", "fedavg", "oracle"])
def test_only_declared_records_cross_the_wire(tmp_path, method):
    grid = DirectGrid.simulating()
    run(tmp_path, {"method": method}, grid)
    for message, reply in zip(grid.sent, grid.received, strict=True):
        order, content = order_in(message), reply.content
        header = json.loads(content["header"]["json"])
        if order is None:
            assert {*content} == {"header"}
            assert {*header} in ({"simulated"}, {"name", "tasks", "recipe", "problem"})
            for task in header.get("tasks", []):
                assert {*task} == {"classes", "samples", "wrong", "hidden"}
                assert bool(task["hidden"]) == (method == "oracle")
            continue

        down = {"prototypes"} if order.phase == "corrected" else set()
        assert {*message.content} == {"header", "weights", *down}
        up = {"prototypes": {"prototypes"}, "closing": set()}.get(
            order.phase, {"weights"}
        )
        assert {*content} == {"header", *up}
        assert {*header} == {"samples", "loss", "work", "labels", "held_out"}
        assert {*header["labels"]} == COUNTS
        if "weights" in up:
            assert shapes(content["weights"]) == shapes(message.content["weights"])
        if "prototypes" in up:
            classes = len(order.classes)
            assert shapes(content["prototypes"]) == {
                "means": (classes, 128),
                "present": (classes,),
            }


def shapes(record):
    return {key: tuple(array.shape) for key, array in record.items()}


def fail(self, site):
    raise ValueError("cannot read /patients/jane-doe.png")


def leak(self, site):
    return Reply({"images": {"all": site.images(site.ledger.clean)}})


@pytest.mark.parametrize("train", [fail, leak])
def test_neither_an_errors_text_nor_an_undeclared_record_leaves(
    tmp_path, monkeypatch, train
):
    monkeypatch.setattr(fedavg.FedAvg, "train", train)
    grid = DirectGrid.simulating()
    with pytest.raises(UserError, match="site-1: its step failed"):
        run(tmp_path, {"method": "fedavg"}, grid)
    assert [reply.error.reason for reply in grid.received[-3:]] == ["OTHER"] * 3
