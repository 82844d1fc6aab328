"""FedAvg (McMahan et al., 2017): train on the current task and remember nothing."""

from fedrnc.learning.models import weights_of
from fedrnc.maths import Array
from fedrnc.protocol import Reply, Summary
from fedrnc.sites.site import Site
from fedrnc.strategies.method import Learner


class FedAvg(Learner):
    def train(self, site: Site) -> Reply:
        model, rows = site.global_model(), site.ledger.clean
        loss = site.fit(model, rows, site.ledger.label[rows])
        summary = Summary(samples=len(rows), loss=loss)
        return Reply({"weights": weights_of(model)}, summary)

    def remember(self, site: Site, size: int) -> Array:
        return site.ledger.clean[:0]
