"""FedClean (Jiang and Zhang, ICML 2025): admit what a private learner agrees with."""

from __future__ import annotations

from typing import Literal

from pydantic import PositiveInt

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.maths.mixture import looks_clean
from fedrnc.protocol.messages import Problem, Reply, failing_as
from fedrnc.settings.sections import Fraction, Positive, Rate, Weight
from fedrnc.strategies.interface.method import train_on_trusted
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.spec import Options, Spec
from fedrnc.strategies.one_task.base import (
    OneTask,
    at_all_sites,
    global_view,
    highest,
    losses_of,
    relabel_worst,
)


class FedCleanOptions(Options):
    learner: Literal["co-teaching", "jointopt"] = "jointopt"
    """The private learner: `jointopt` is FedClean², and `co-teaching` FedClean¹."""
    epochs: PositiveInt = 20
    """The private learner's epochs."""
    lr: Positive = 0.02
    """Its learning rate."""
    forget_rate: Rate = 0.5
    """The share of a batch that Co-teaching drops in the end."""
    mixup: Weight = 1
    """MixUp's α; 0 turns it off."""
    first_share: Fraction = 0.5
    """σ₁: the share of the high component that the first correction takes."""
    second_share: Fraction = 0.5
    """σ₂: the same for the second correction."""
    confidence: Fraction = 0.5
    """The probability at which the global model's label is taken."""


class FedClean(OneTask):
    """FedClean: admits the labels that a private learner agrees with, then corrects.

    The private learner never leaves its site, which keeps only its predictions.
    """

    spec = Spec(
        name="fedclean",
        summary="Admits the labels that a private learner agrees with, then corrects.",
        options=FedCleanOptions,
        one_task=True,
        takes_denoiser=False,
    )
    options: FedCleanOptions

    def phases(self) -> list[Phase]:
        """Divide `train.rounds` into three parts, with corrections between them."""
        rounds = self.settings.train.rounds
        first, second = rounds // 4, rounds * 3 // 8  # as the paper's 100, 150 and 150
        first = max(first, 1)
        return [
            self.training("agreed", first),
            at_all_sites("correction-1", self.correct_by_inferred_labels),
            self.training("corrected-1", second),
            at_all_sites("correction-2", self.correct_by_global_labels),
            self.training("corrected-2", rounds - first - second),
        ]

    def begin_task(self, site: Site, rows: Array) -> None:
        """Set aside each label that the site's private learner disagrees with."""
        ledger, inferred = site.ledger, site.ledger.given.copy()
        if len(rows := rows[ledger.trusted[rows]]):
            inferred[rows] = self.infer(site, rows)
        site.stored["inferred"] = {"labels": inferred}
        ledger.doubt(rows[inferred[rows] != ledger.label[rows]])

    def infer(self, site: Site, rows: Array) -> Array:
        """The predictions of a model that learns from this site alone."""
        ours = self.options
        changes = {"epochs": ours.epochs, "lr": ours.lr, "logit_adjust": False}
        train = self.settings.train.model_copy(update=changes)

        def fresh() -> learning.models.Classifier:
            with failing_as(Problem.MODEL):
                return learning.models.fresh_model(
                    self.architecture, site.classes, site.rng, site.device
                )

        task = fresh, site.inputs(rows), site.ledger.label[rows], train, site.rng
        if ours.learner == "co-teaching":
            logits, epochs = learning.robust.co_teaching(*task, ours.forget_rate)
        else:
            logits, epochs = learning.robust.joint_opt(*task)
        site.worked(epochs * len(rows), float(logits.max()))
        inferred: Array = logits.argmax(axis=1)
        return inferred

    def train(self, site: Site) -> Reply:
        """Train with MixUp on all admitted samples, by which the site counts."""
        return train_on_trusted(site, self.loss, self.options.mixup)

    def correct_by_inferred_labels(self, site: Site) -> Reply:
        """Correct the samples on which global and private model agree (sub-stage I)."""
        rows = site.ledger.noisy
        view = global_view(site, rows)
        inferred = site.stored["inferred"]["labels"][rows]
        agreed = view.argmax(axis=1) == inferred
        rows, view, inferred = rows[agreed], view[agreed], inferred[agreed]
        gains = losses_of(view, site.ledger.given[rows]) - losses_of(view, inferred)
        high = ~looks_clean(gains)
        top = highest(gains, high, self.options.first_share * high.sum())
        site.ledger.correct(rows[top], inferred[top])
        return Reply()

    def correct_by_global_labels(self, site: Site) -> Reply:
        """Correct all that is still disputed, by the global model (sub-stage II)."""
        ours, rows = self.options, site.ledger.noisy
        view, given = global_view(site, rows), site.ledger.given[rows]
        low = looks_clean(losses_of(view, given))
        site.ledger.correct(rows[low], given[low])
        relabel_worst(site, rows, view, ~low, ours.second_share, ours.confidence)
        return Reply()
