"""FedAvg (McMahan et al., 2017): train on the current task and remember nothing."""

from fedrnc.maths import Array
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Spec


class FedAvg(Learner):
    spec = Spec(
        name="fedavg",
        summary="Trains on the current task alone.",
        takes_denoiser=False,
    )

    def remember(self, site: Site, size: int) -> Array:
        return site.ledger.clean[:0]
