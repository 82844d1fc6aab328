"""FedProx (Li et al., 2020): FedAvg, with sites held near the round's global model."""

from fedrnc.learning.losses import anchored
from fedrnc.learning.training import Loss
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.site import Site


class FedProx(FedAvg):
    def loss(self, site: Site) -> Loss:
        return anchored(site.received["weights"], self.settings.fedprox.mu, site.device)
