"""Re-Fed (Li et al., 2024): cache the samples that move a personal model the most."""

import numpy as np
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.settings.sections import Share
from fedrnc.strategies.interface.method import Learner
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec


class ReFedOptions(Options):
    balance: Share = 0.5
    """The paper's λ. Lower values hold the personal model nearer to the global one."""
    steps: PositiveInt = 5
    """How many times the gradient norms are taken, one epoch apart."""


class ReFed(Learner):
    spec = Spec(
        name="refed",
        summary="Replays the samples that move a personal model the most.",
        options=ReFedOptions,
    )
    options: ReFedOptions

    def remember(self, site: Site, size: int) -> Array:
        """Keep the `size` trusted samples of most importance, whatever their class."""
        rows = site.ledger.clean
        if not 0 < size < len(rows):
            return rows[:size]
        return rows[np.argsort(-self.importance(site, rows), kind="stable")[:size]]

    def importance(self, site: Site, rows: Array) -> Array:
        """Each sample's gradient norms along the way, the early ones counting most."""
        ours, labels = self.options, site.ledger.label[rows]
        pull = (1 - ours.balance) / (2 * ours.balance)  # q, towards the global model
        loss = learning.losses.anchored(site.received["weights"], pull, site.device)
        personal, inputs = site.global_model(), site.inputs(rows)
        importance = np.zeros(len(rows))
        for step in range(1, ours.steps + 1):
            if step > 1:  # nothing looks at where the last step would lead
                site.fit(personal, rows, labels, loss, epochs=1)
            importance += (
                learning.gradients.gradient_norms(personal, inputs, labels) / step
            )
            site.work += len(rows)
        return importance
