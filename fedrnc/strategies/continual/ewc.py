"""EWC (Kirkpatrick et al., 2017) at each site: weights that mattered stay put."""

import numpy as np

from fedrnc.learning.gradients import fisher
from fedrnc.learning.losses import anchored
from fedrnc.learning.models import HEAD, grow_head
from fedrnc.learning.training import Loss, plain_loss
from fedrnc.maths import Array
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.site import Site


class EWC(FedAvg):
    def loss(self, site: Site) -> Loss:
        if "fisher" not in site.stored:
            return plain_loss
        weight = self.settings.ewc.weight
        strength = {key: weight * value for key, value in site.stored["fisher"].items()}
        return anchored(site.stored["anchor"], strength, site.device)

    def remember(self, site: Site, size: int) -> Array:
        """Keep no sample, but the task's last weights and how much each mattered."""
        rows = site.ledger.clean
        if len(rows):
            model, labels = site.global_model(), site.ledger.label[rows]
            found = fisher(model, site.inputs(rows), labels)
            site.work += len(rows)
            # Tasks count alike. The cap keeps SGD stable under a large `ewc.weight`.
            tasks = site.memo["tasks"] = site.memo.get("tasks", 0) + 1
            old = grow_head(site.stored.get("fisher", found), len(found[HEAD[1]]))
            site.stored["fisher"] = {
                key: (old[key] * (tasks - 1) + np.minimum(new, self.settings.ewc.cap))
                / tasks
                for key, new in found.items()
            }
            site.stored["anchor"] = {
                key: site.received["weights"][key] for key in found
            }
        return super().remember(site, size)
