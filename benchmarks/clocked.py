"""FedRNC as a plug-in that notes the seconds of its steps, in the file $CLOCK."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from fedrnc.learning import training
from fedrnc.maths import Array
from fedrnc.maths.mixture import looks_clean
from fedrnc.methods import Phase
from fedrnc.site.client.lifecycle import Incremental
from fedrnc.strategies.fedrnc import paper as fedrnc


def clocked(name: str, function: Callable) -> Callable:
    def call(*arguments: object) -> object:
        started = time.perf_counter()
        result = function(*arguments)
        with Path(os.environ["CLOCK"]).open("a") as notes:
            print(name, time.perf_counter() - started, sep=",", file=notes)
        return result

    return call


def import_then_mix(losses: Array) -> Array:
    clocked("importing scikit-learn", import_module)("sklearn.mixture")
    return clocked("mixture", looks_clean)(losses)


class Clocked(fedrnc.FedRNC):
    def phases(self) -> list[Phase]:
        return [replace(p, step=clocked("all", p.step)) for p in super().phases()]


Incremental.reach = clocked("all", Incremental.reach)  # it holds Stage 1
training.losses = clocked("loss pass", training.losses)
fedrnc.stage_1_losses = clocked("stage 1", fedrnc.stage_1_losses)
fedrnc.looks_clean = import_then_mix
fedrnc.relabel_buffers = clocked("relabelling", fedrnc.relabel_buffers)
fedrnc.PROTOTYPES = replace(
    fedrnc.PROTOTYPES, step=clocked("prototypes", fedrnc.PROTOTYPES.step)
)
