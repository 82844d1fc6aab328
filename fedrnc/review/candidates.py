"""Candidates for a class that nobody has named, as a site's review shows them."""

from dataclasses import dataclass

import numpy as np

from fedrnc.site.store.clusters import Clusters
from fedrnc.site.store.state import SiteState


@dataclass(frozen=True)
class Candidate:
    """Images that look like one class, which none of their labels describes."""

    number: int  # its rank from 1, the same at every site until the next fit
    scattered: bool  # under several labels or none; otherwise it is only a question
    rows: list[int]
    other_sites: int


def candidates(state: SiteState) -> list[Candidate]:
    """List the candidates that the site has images of, best first."""
    found = Clusters.among(state.stored)
    return [
        Candidate(
            place + 1,
            bool(found.scattered[place]),
            found.rows[found.places == place].tolist(),
            int(found.other_sites[place]),
        )
        for place in np.unique(found.places).tolist()
    ]
