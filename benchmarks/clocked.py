"""FedRNC as a plug-in that notes the seconds of its steps, in the file $CLOCK."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fedrnc.learning import training
from fedrnc.strategies import fedrnc, site_step


def clocked(name: str, function: Callable) -> Callable:
    def call(*arguments: object) -> object:
        started = time.perf_counter()
        result = function(*arguments)
        with Path(os.environ["CLOCK"]).open("a") as notes:
            print(name, time.perf_counter() - started, sep=",", file=notes)
        return result

    return call


# A worker loads this within its first step, so the total misses that one.
site_step.take_step = clocked("all", site_step.take_step)
fedrnc.stage_1_losses = clocked("stage 1", fedrnc.stage_1_losses)
training.losses = clocked("loss pass", training.losses)
fedrnc.looks_clean = clocked("mixture", fedrnc.looks_clean)
fedrnc.relabel_buffers = clocked("relabelling", fedrnc.relabel_buffers)
fedrnc.PROTOTYPES = replace(
    fedrnc.PROTOTYPES, step=clocked("prototypes", fedrnc.PROTOTYPES.step)
)
FedRNC = fedrnc.FedRNC
