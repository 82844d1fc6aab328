"""Which of a site's images belong to candidates for a class that nobody has named."""

from collections.abc import Collection, Container
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from fedrnc.maths import Array, Records

CLUSTERS = "clusters"  # among the records that a method stores

_integers = partial(np.zeros, 0, np.int64)


@dataclass(frozen=True)
class Clusters:
    """The federation's candidates, best first, and their members at this site."""

    rows: Array = field(default_factory=_integers)  # (members,)
    places: Array = field(default_factory=_integers)  # (members,): in the arrays below
    scattered: Array = field(default_factory=partial(np.zeros, 0, bool))
    other_sites: Array = field(default_factory=_integers)

    @classmethod
    def among(cls, stored: Records) -> Self:
        """Find them among a method's records. Most methods have none."""
        return cls(**stored.get(CLUSTERS, {}))

    def moved(self, rows: Array, to: Array) -> Self:
        """Keep the members among `rows`, which have become the rows `to`."""
        _, members, found = np.intersect1d(self.rows, rows, return_indices=True)
        return replace(self, rows=to[found], places=self.places[members])


def is_dismissed(members: Collection[int], dismissed: Container[int]) -> bool:
    """Whether a person has dismissed most of the rows that a candidate has here."""
    return 2 * sum(row in dismissed for row in members) > len(members)
