import json
from functools import cache
from typing import NamedTuple

import pytest

from fedrnc.protocol import wire
from fedrnc.protocol.messages import TrainRequest
from fedrnc.strategies.catalogue import specs_of
from tests.grid import DirectGrid, request_in, run
from tests.strategies.cases import values_for


class Exchange(NamedTuple):
    """A message and its reply, with each array replaced by its shape."""

    order: TrainRequest | None
    down: dict
    header: dict
    up: dict


def shapes(content):
    return {
        name: {key: array.shape for key, array in wire.unpacked(record).items()}
        for name, record in content.array_records.items()
    }


def outline(message, reply):
    for content in (message.content, reply.content):
        assert {*content} <= {"header", *content.array_records}
    header = json.loads(reply.content["header"]["json"])
    return Exchange(
        request_in(message), shapes(message.content), header, shapes(reply.content)
    )


@pytest.fixture(scope="session")
def whole(tmp_path_factory, vit, adaptable):
    """A case's folder, result and exchanges, from one unbroken run for all tests."""

    @cache
    def of(case):
        out, grid = tmp_path_factory.mktemp("whole"), DirectGrid.simulating()
        values = values_for(case)
        if specs_of(values["method"])[0].frozen_only:
            values |= {"model.name": vit, "model.precision": "float32"}
        if case == "fedrnc-adapted":
            values |= adaptable | {"tasks": 1, "fedrnc-adapted.rounds": 1}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(out.parent / "cache"))
            result = run(out, values, grid)
        pairs = zip(grid.sent, grid.received, strict=True)
        return out, result, [outline(*pair) for pair in pairs]

    return of
