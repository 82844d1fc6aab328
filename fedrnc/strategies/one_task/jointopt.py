"""JointOpt (Tanaka et al., CVPR 2018) at each site: fit weights and labels by turns."""

from __future__ import annotations

from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.class_sums import one_hot
from fedrnc.protocol.messages import Reply
from fedrnc.settings.sections import Fraction, Share, Weight
from fedrnc.strategies.interface.method import averaging, trained
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.one_task.base import OneTask, at_all_sites, global_view

if TYPE_CHECKING:
    from torch import Tensor


class JointOptOptions(Options):
    first_step: Share = 0.625
    """The share of the rounds in which labels are fitted. In the rest, a new model
    learns them."""
    warm_up: Fraction = 0.35
    """The share of that step before the labels begin to change."""
    balance: Weight = 1.2
    """α, the weight that holds the mean prediction to the site's label shares."""
    entropy_weight: Weight = 0.8
    """β, the weight of the predictions' entropy."""


class JointOpt(OneTask):
    """JointOpt: replaces labels by the mean of recent predictions, and learns those.

    The soft labels, and the predictions behind them, stay at the site.
    """

    spec = Spec(
        name="jointopt",
        summary="Replaces labels by the mean of recent predictions, and learns those.",
        options=JointOptOptions,
        one_task=True,
        takes_denoiser=False,
    )
    options: JointOptOptions

    def phases(self) -> list[Phase]:
        """Fit the labels, and then learn them anew: the paper's two steps."""
        first, second = self.divided(self.options.first_step)
        phases = [averaging("labels", first, self.fit_labels, "weights")]
        if second:
            anew = Phase.at_server("anew", lambda s: {"weights": self.fresh_weights(s)})
            phases += [
                at_all_sites("catch-up", catch_up),
                anew,
                self.training("relearned", second),
            ]
        return phases

    def fit_labels(self, site: Site) -> Reply:
        """Train for one round, and fit the soft labels along with the weights.

        After each epoch past the warm-up, a label becomes its mean prediction.
        """
        ours, ledger, model = self.options, site.ledger, site.global_model()
        rows, before = ledger.clean, site.stored.get("predictions", {})
        given = np.where(ledger.decided, ledger.label, ledger.given)
        history = site.tensor(before.get("history", np.zeros(0))).float()
        soft = learning.robust.SoftLabels(site.tensor(given), site.classes, history)
        soft.shares = soft.targets[site.tensor(rows)].mean(dim=0)
        changing = site.round + 1 >= ours.warm_up * self.divided(ours.first_step)[0]

        def loss(batch: learning.training.Batch) -> Tensor:
            weights = ours.balance, ours.entropy_weight
            return soft.loss(batch.logits, batch.rows, *weights)

        means = []
        for _ in range(self.settings.train.epochs):
            soft.targets = site.tensor(soft_labels(site))
            soft.begin_epoch()
            mean = site.fit(
                model, rows, given[rows], loss, logit_adjust=False, epochs=1
            )
            means.append(mean or 0)
            if changing:
                soft.update()
                adopt(site, soft.targets.cpu().numpy())
        if changing:  # in a short run, an untrained model's would stay to the end
            past = np.stack([epoch.half().cpu().numpy() for epoch in soft.history])
            site.stored["predictions"] = {"history": past}
        return trained(model, len(rows), fmean(means))

    def loss(self, site: Site) -> learning.training.Loss:
        """In the second step, cross-entropy against the final soft labels."""
        from torch.nn.functional import cross_entropy

        targets = site.tensor(soft_labels(site))
        return lambda batch: cross_entropy(batch.logits, targets[batch.rows])


def soft_labels(site: Site) -> Array:
    """Return the soft labels, (ledger's rows, classes). A person's label stays hard."""
    hard = one_hot(site.ledger.label, site.classes)
    soft = site.stored.get("soft", {"labels": hard})["labels"]
    return np.where(site.ledger.decided[:, None], hard, soft)


def adopt(site: Site, labels: Array) -> None:
    """Keep soft labels, (ledger's rows, classes), and enter their likeliest classes."""
    site.stored["soft"], rows = {"labels": labels}, site.ledger.clean
    site.ledger.correct(rows, labels[rows].argmax(axis=1))


def catch_up(site: Site) -> Reply:
    """Adopt the model's predictions, if the site had no turn to change its labels."""
    if "soft" not in site.stored:
        labels, rows = soft_labels(site), site.ledger.clean
        labels[rows] = np.exp(global_view(site, rows))
        adopt(site, labels)
    return Reply()
