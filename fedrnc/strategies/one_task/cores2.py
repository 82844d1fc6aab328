"""CORES² (Cheng et al., ICLR 2021), in the two federated forms of FedFixer's table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Weight
from fedrnc.strategies.interface.method import trained
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.one_task.base import OneTask, afresh, train_plainly

if TYPE_CHECKING:
    from torch import Tensor


class SieveOptions(Options):
    warm_up: PositiveInt = 10
    """Rounds before samples are picked. The weight β rises over as many, starting
    after a fifth of them."""
    beta: Weight = 2
    """β, the confidence regulariser's weight. The learning rate is divided by 1 + β."""

    def beta_in(self, round: int) -> float:
        """β in one of the rounds, which count from 0."""
        return self.beta * float(
            np.clip((round - self.warm_up / 5) / self.warm_up, 0, 1)
        )


class Cores2Options(SieveOptions):
    form: Literal["global", "local"] = "global"
    """Which model sieves: the shared one, or a private one that stays at each site."""


class Cores2(OneTask):
    spec = Spec(
        name="cores2",
        summary="Rewards confidence, and drops labels that fit worse than most.",
        options=Cores2Options,
        one_task=True,
        takes_denoiser=False,
    )
    options: Cores2Options

    def train(self, site: Site) -> Reply:
        """Sieve the samples, and train on those that pass.

        The site counts by the samples that passed the sieve in the last epoch.
        """
        rows = afresh(site)
        model = site.model(site.stored.get("private", site.received["weights"]))
        loss = self.sieve(site, model, rows)
        if self.options.form == "global":
            return trained(model, len(site.ledger.clean), loss)
        site.stored["private"] = learning.models.weights_of(model)
        return train_plainly(site)

    def sieve(
        self, site: Site, model: learning.models.Classifier, rows: Array
    ) -> float | None:
        """Train the model, and set aside the samples that it drops."""
        ledger, beta = site.ledger, self.options.beta_in(site.round)
        spared = site.tensor(
            ledger.decided | (site.round < self.options.warm_up)
        ).float()
        picked = spared.clone()

        def loss(batch: learning.training.Batch) -> Tensor:
            passes = learning.sieve.passes(batch.logits.detach(), batch.labels)
            picked[batch.rows] = now = passes.maximum(spared[batch.rows])
            return learning.sieve.confident_loss(batch.logits, batch.labels, now, beta)

        lr = self.settings.train.lr / (1 + beta)
        mean = site.fit(model, rows, ledger.label[rows], loss, lr=lr)
        ledger.doubt(rows[picked.cpu().numpy()[rows] == 0])
        return mean
