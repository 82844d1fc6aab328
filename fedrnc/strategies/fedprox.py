"""FedProx (Li et al., 2020): FedAvg, with sites held near the round's global model."""

from fedrnc.learning.losses import anchored
from fedrnc.learning.training import Loss
from fedrnc.sites.site import Site
from fedrnc.strategies.fedavg import FedAvg


class FedProx(FedAvg):
    def loss(self, site: Site) -> Loss:
        return anchored(site.received["weights"], self.settings.fedprox.mu, site.device)
