"""Replay: FedAvg with a class-balanced memory, whose labels stay as they were given."""

from fedrnc.maths import Array
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec


class Replay(Learner):
    """Trains on the task and a class-balanced buffer.

    It is the learner of any denoiser that is named alone.
    """

    spec = Spec(
        name="replay",
        summary="Trains on the task and a class-balanced buffer.",
    )

    def remember(self, site: Site, size: int) -> Array:
        rows = site.ledger.clean
        return rows[balanced_choice(site.ledger.label[rows], size, site.rng)]
