"""FedProx (Li et al., 2020): FedAvg, with sites held near the round's global model."""

from __future__ import annotations

from fedrnc import learning
from fedrnc.settings.sections import Weight
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec


class FedProxOptions(Options):
    mu: Weight = 0.01
    """The weight of half the squared distance to the global model."""


class FedProx(FedAvg):
    spec = Spec(
        name="fedprox",
        summary="FedAvg, with sites held near the global model.",
        options=FedProxOptions,
        takes_denoiser=False,
    )
    options: FedProxOptions

    def loss(self, site: Site) -> learning.training.Loss:
        return learning.losses.anchored(
            site.received["weights"], self.options.mu, site.device
        )
