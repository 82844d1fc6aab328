"""Re-Fed (Li et al., 2024): cache the samples that move a personal model the most."""

import numpy as np

from fedrnc.learning.gradients import gradient_norms
from fedrnc.learning.losses import anchored
from fedrnc.maths import Array
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.site import Site


class ReFed(Learner):
    def remember(self, site: Site, size: int) -> Array:
        rows = site.ledger.clean
        if not 0 < size < len(rows):
            return rows[:size]
        return rows[np.argsort(-self.importance(site, rows), kind="stable")[:size]]

    def importance(self, site: Site, rows: Array) -> Array:
        """Each sample's gradient norms along the way, the early ones counting most."""
        ours, labels = self.settings.refed, site.ledger.label[rows]
        pull = (1 - ours.balance) / (2 * ours.balance)  # q, towards the global model
        loss = anchored(site.received["weights"], pull, site.device)
        personal, inputs = site.global_model(), site.inputs(rows)
        importance = np.zeros(len(rows))
        for step in range(1, ours.steps + 1):
            if step > 1:  # nothing looks at where the last step would lead
                site.fit(personal, rows, labels, loss, epochs=1)
            importance += gradient_norms(personal, inputs, labels) / step
            site.work += len(rows)
        return importance
