"""EWC (Kirkpatrick et al., 2017) at each site: weights that mattered stay put."""

from __future__ import annotations

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.head import HEAD, grow_head
from fedrnc.settings.sections import Positive, Weight
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec


class EWCOptions(Options):
    weight: Weight = 1000
    """The weight of half the Fisher-weighted squared distance."""
    cap: Positive = 1e-4
    """The most that an entry of the Fisher estimate may be."""


class EWC(FedAvg):
    """EWC: FedAvg with a penalty on moving the weights that mattered before.

    Each site keeps its own anchor and Fisher estimate, and sends neither.
    """

    spec = Spec(
        name="ewc",
        summary="FedAvg, with weights that mattered to earlier tasks held in place.",
        options=EWCOptions,
        takes_denoiser=False,
    )
    options: EWCOptions

    def loss(self, site: Site) -> learning.training.Loss:
        """Return cross-entropy, plus the penalty once the site has finished a task."""
        if "fisher" not in site.stored:
            return learning.training.plain_loss
        weight = self.options.weight
        strength = {key: weight * value for key, value in site.stored["fisher"].items()}
        return learning.losses.anchored(site.stored["anchor"], strength, site.device)

    def remember(self, site: Site, size: int) -> Array:
        """Keep no sample, but the task's last weights and how much each mattered."""
        rows = site.ledger.clean
        if len(rows):
            model, labels = site.global_model(), site.ledger.label[rows]
            found = learning.gradients.fisher(model, site.inputs(rows), labels)
            site.work += len(rows)
            # Tasks count alike. The cap keeps SGD stable under a large `ewc.weight`.
            tasks = site.counters["tasks"] = site.counters.get("tasks", 0) + 1
            old = grow_head(site.stored.get("fisher", found), len(found[HEAD[1]]))
            site.stored["fisher"] = {
                key: (old[key] * (tasks - 1) + np.minimum(new, self.options.cap))
                / tasks
                for key, new in found.items()
            }
            site.stored["anchor"] = {
                key: site.received["weights"][key] for key in found
            }
        return super().remember(site, size)
