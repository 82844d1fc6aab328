"""What SPR, CNLL and S6 share: a site splits each task, and keeps its purest part."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
from pydantic import PositiveInt

from fedrnc.maths import Array
from fedrnc.maths.exemplars import first_of_each
from fedrnc.settings.sections import Positive, Rate
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options


class SplitOptions(Options):
    filter: bool = True
    """`false` trusts every label."""


class WarmUpOptions(SplitOptions):
    filter_epochs: PositiveInt = 5
    """Epochs of the throw-away model that splits a task."""
    filter_lr: Positive = 0.01
    """Its learning rate."""
    noisy_share: Rate = 0.2
    """The most of `buffer.size` that the samples without a label take."""


class Purifying(Learner):
    """A learner that splits each task, and keeps its purest samples.

    The papers' delay buffer is a whole task here.
    """

    @abstractmethod
    def split(self, site: Site, rows: Array) -> tuple[Array, Array]:
        """Tell whether each of a task's rows is clean, and its purity up to 1."""

    def noisy_quota(self, size: int) -> int:
        """How many of the samples in doubt a buffer of this size keeps."""
        return int(size * self.options.noisy_share)

    def begin_task(self, site: Site, rows: Array) -> None:
        if len(rows) and self.options.filter:
            purity = purity_of(site)
            clean, purity[rows] = self.split(site, rows)
            site.ledger.doubt(rows[~clean])
            site.stored["purity"] = {"by_row": purity}

    def remember(self, site: Site, size: int) -> Array:
        """Keep the purest samples of each class, and some noisy ones.

        The largest class loses its least pure sample. Noisy ones stay at random.
        """
        noisy = site.rng.permutation(site.ledger.noisy)[: self.noisy_quota(size)]
        rows = site.rng.permutation(site.ledger.clean)  # which settles ties
        rows = rows[np.argsort(-purity_of(site)[rows], kind="stable")]
        kept = first_of_each(site.ledger.label[rows], size - len(noisy))
        return np.append(noisy, rows[kept])


def purity_of(site: Site) -> Array:
    """Return the purity of each ledger row.

    It is 1 where a person decided, or no split was made.
    """
    purity = np.ones(len(site.ledger.label), np.float32)
    if known := site.stored.get("purity"):
        purity[: len(known["by_row"])] = known["by_row"]
    purity[site.ledger.decided] = 1
    return purity


def both_buffers(site: Site) -> Array:
    """The clean rows, and then the noisy ones."""
    return np.append(site.ledger.clean, site.ledger.noisy)
