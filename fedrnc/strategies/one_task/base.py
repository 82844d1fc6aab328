"""What the methods for one task with fixed classes share."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy

from fedrnc import learning
from fedrnc.maths import Array, Arrays
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.method import train_on_trusted
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.site import Site


class OneTask(FedAvg):
    """A method that remembers nothing, since no other task follows."""

    def divided(self, share: float) -> tuple[int, int]:
        """Divide `train.rounds` into this share, rounded up, and the rest."""
        rounds = self.settings.train.rounds
        first = math.ceil(share * rounds - 1e-9)
        return first, rounds - first

    def fresh_weights(self, server: Server) -> Arrays:
        """A new random model, in the shapes of the record `weights`."""
        classes = len(server.records["weights"]["head.bias"])
        model = learning.models.fresh_model(
            self.architecture, classes, server.rng, "cpu"
        )
        return learning.models.weights_of(model)

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """Judge the labels, and suggest the method's own corrections first.

        The model was trained on the method's corrections, so a person sees them.
        """
        suggested, score = super().judge(site, rows, probabilities)
        labels = site.ledger.label[rows]
        return np.where(labels != site.ledger.given[rows], labels, suggested), score


def at_all_sites(name: str, step: Callable[[Site], Reply]) -> Phase:
    """Make a phase of one round, in which every site acts on the same global model."""
    return Phase(name, 1, step, choose=everyone)


def train_plainly(site: Site) -> Reply:
    """Train for a round of FedAvg, whatever the method's own loss is."""
    return train_on_trusted(site, lambda site: learning.training.plain_loss)


def afresh(site: Site) -> Array:
    """Take back the method's verdicts, and return all rows that it may learn from."""
    site.ledger.restore()
    return site.ledger.clean


def view_of(site: Site, model: learning.models.Classifier, rows: Array) -> Array:
    """A model's log-probabilities. Minus a label's is its cross-entropy."""
    view: Array = scipy.special.log_softmax(site.logits(model, rows), axis=1)
    return view


def global_view(site: Site, rows: Array) -> Array:
    """The global model's log-probabilities, (rows, classes)."""
    return view_of(site, site.global_model(), rows)


def losses_of(view: Array, labels: Array) -> Array:
    """Return each label's cross-entropy, (samples,), under (samples, classes)."""
    losses: Array = -view[np.arange(len(labels)), labels]
    return losses


def confident(view: Array, least: float) -> Array:
    """Mark the samples whose likeliest class has at least this probability."""
    mask: Array = np.exp(view.max(axis=1)) >= least
    return mask


def highest(scores: Array, among: Array, count: float) -> Array:
    """The places of the `count` highest scores under a mask, rounded down."""
    places = np.flatnonzero(among)
    return places[np.argsort(-scores[places], kind="stable")[: int(count + 1e-9)]]


def relabel_worst(
    site: Site, rows: Array, view: Array, flagged: Array, share: float, least: float
) -> None:
    """Give the confident predictions to the flagged share with the highest losses."""
    losses = losses_of(view, site.ledger.label[rows])
    top = highest(losses, flagged, share * flagged.sum())
    top = top[confident(view[top], least)]
    site.ledger.correct(rows[top], view[top].argmax(axis=1))
