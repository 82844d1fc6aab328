"""A site's record of every sample it has seen."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fedrnc.maths import Array

_integers = partial(np.zeros, 0, np.int64)
_flags = partial(np.zeros, 0, bool)


@dataclass
class Ledger:
    """One row per sample, in order of arrival. Labels index the server's class table.

    The held rows are those whose images are at hand: the open task and the buffers.
    Of these, the trusted ones make up the clean buffer and the others the noisy one.
    """

    task: Array = field(default_factory=_integers)
    given: Array = field(default_factory=_integers)  # never changes
    label: Array = field(default_factory=_integers)
    trusted: Array = field(default_factory=_flags)
    held: Array = field(default_factory=_flags)

    def append(self, task: int, given: Array) -> Array:
        """Add a task's samples, all trusted, and return their rows."""
        rows = len(self.task) + np.arange(len(given))
        self.task = np.append(self.task, np.full(len(given), task))
        self.given = np.append(self.given, given)
        self.label = np.append(self.label, given)
        self.trusted = np.append(self.trusted, np.ones(len(given), bool))
        self.held = np.append(self.held, np.ones(len(given), bool))
        return rows

    @property
    def clean(self) -> Array:
        return np.flatnonzero(self.held & self.trusted)

    @property
    def noisy(self) -> Array:
        return np.flatnonzero(self.held & ~self.trusted)

    def labels_of(self, task: int) -> Array:
        """The labels that were visible in one of the site's tasks."""
        return np.unique(self.given[self.task == task])
