"""What crosses the wire."""

import json

import pytest

from fedrnc.base.errors import UserError
from fedrnc.protocol import wire
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.catalogue import DENOISERS, LEARNERS, ONE_TASK
from fedrnc.strategies.continual import fedavg
from tests import farm
from tests.grid import STATIC, DirectGrid, order_in, run

COUNTS = {"seen", "wrong", "caught", "changed", "mended", "trusted", "trusted_right"}


UP = {  # by phase, where it is not the weights alone
    "icarl": {"exemplar-means": {"prototypes"}},
    "glfc": {"proxy": {"gradients"}},
    "fedrnc": {"prototypes": {"prototypes"}},
    "fedrnc-plus": {"prototypes": {"prototypes"}},
    "feddiv": {"warm-up": {"weights", "filter"}, "filtered": {"weights", "filter"}},
    "fedclean": {"correction": set()},
    "fedcorr": {"visit": {"weights", "lid"}, "estimate": {"level"}, "relabel": set()},
}
DOWN = {
    "icarl": {"classifier"},
    "glfc": {"best"},
    "fedrnc": {"prototypes"},
    "fedrnc-plus": {"prototypes"},
    "feddiv": {"filter"},
    "fedcorr": {"lid-mixture"},
}
SMALL = {"filter": {"mixture": (3, 2)}, "lid": {"value": ()}, "level": {"value": ()}}


@pytest.mark.parametrize("method", [*LEARNERS, *DENOISERS, "icarl+fedrnc"])
def test_only_declared_records_cross_the_wire(tmp_path, method):
    grid = DirectGrid.simulating()
    run(tmp_path, {"method": method} | (STATIC if method in ONE_TASK else {}), grid)
    ups, down = {"closing": set()}, set()
    for part in method.split("+"):
        ups, down = ups | UP.get(part, {}), down | DOWN.get(part, set())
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

        assert {*message.content} <= {"header", "weights", *down}
        up = ups.get(order.phase.rstrip("-123"), {"weights"})
        assert {*content} == {"header", *up}
        assert all(len(content[name]) == 1 for name in up)
        assert {*header} == {"samples", "loss", "work", "labels", "held_out"}
        assert {*header["labels"]} == COUNTS
        if "weights" in up:
            assert shapes(content["weights"]) == shapes(message.content["weights"])
        for name in up & {*SMALL}:
            assert shapes(content[name]) == SMALL[name]
        if "prototypes" in up:
            classes = len(order.classes)
            assert shapes(content["prototypes"]) == {
                "means": (classes, 128),
                "counts" if method == "fedrnc-plus" else "present": (classes,),
            }


def test_glfc_needs_an_opt_in_on_own_data(tmp_path):
    farm.first_task(tmp_path / "sites")
    values = {"method": "glfc+fedrnc", "train.rounds": 2, "glfc.inversion-steps": 5}
    with pytest.raises(UserError, match="rebuilds one image of each class"):
        farm.train(tmp_path, values)
    nodes = {
        i: {
            "site": site,
            "data": str(tmp_path / "sites" / site),
            "state": str(tmp_path / site),
        }
        for i, site in enumerate(["north", "south"], 10)
    }
    deployed = DirectGrid(nodes)
    with pytest.raises(UserError, match="rebuilds one image of each class"):
        run(tmp_path / "deployed", values | {"clients": 2}, deployed)
    assert not any(map(order_in, deployed.sent))
    assert farm.train(tmp_path, values | {"glfc.reveal-images": True})["work"] > 0


def shapes(record):
    return {key: array.shape for key, array in wire.unpacked(record).items()}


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
