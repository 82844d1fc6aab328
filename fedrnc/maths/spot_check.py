"""A random sample of a site's labels, for a person to check. All arrays are (samples,).

It is a priority sample (Duffield et al., 2007): the samples stand in a queue by their
luck over their appeal, and any start of the queue is a sample with known chances.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrnc.maths import Array

FEWEST = 10  # checked labels, before they count
SKIPPED = 0.1  # the share of them that a person may leave open


@dataclass(frozen=True)
class SpotCheck:
    """The queue of a site's labels. A sample's two numbers must never change."""

    luck: Array  # uniform between 0 and 1
    appeal: Array  # above 0

    @cached_property
    def queue(self) -> Array:
        return np.argsort(self.luck / self.appeal, kind="stable")

    def chances(self, size: int) -> Array:
        """Each sample's chance of being among the first `size`."""
        if size >= len(self.queue):
            return np.ones(len(self.queue))
        next_ = self.queue[size]
        chances: Array = self.appeal * self.luck[next_] / self.appeal[next_]
        return chances.clip(max=1)

    def done(self, decided: Array) -> int:
        """How far a person has worked through the queue, or 0 if not far enough.

        Decisions further back are the person's own choice, and so no random sample.
        """
        answered = decided[self.queue]
        counts = np.cumsum(answered)
        enough = counts >= (1 - SKIPPED) * np.arange(1, len(counts) + 1)
        enough &= answered & (counts >= min(FEWEST, len(counts)))
        return int(np.flatnonzero(enough).max(initial=-1)) + 1
