"""Replay: FedAvg with a class-balanced memory, whose labels stay as they were given."""

from fedrnc.maths import Array
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.sites.site import Site
from fedrnc.strategies.method import Learner


class Replay(Learner):
    def remember(self, site: Site, size: int) -> Array:
        rows = site.ledger.clean
        return rows[balanced_choice(site.ledger.label[rows], size, site.rng)]
