"""The server during a step that it takes alone, as a method sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from fedrnc.maths import Array, Records, Rng

CleanData = Callable[[float], tuple[Array, Array]]
"""From a share of a benchmark's training split, a model's inputs and true labels.

They are (samples, ...) and (samples,). The images of `data.clean` replace that share.
"""


@dataclass
class Server:
    """The server, as a method's `Phase.at_server` step sees it.

    It holds no test image, and no other unless the method declares `clean_data`.
    """

    records: Records
    task: int  # the federation's, from 0
    rng: Rng  # from the run's seed, the task, the phase and the round
    device: str
    work: int = 0  # for the method to add to: samples passed forward and back
    clean: CleanData | None = None
