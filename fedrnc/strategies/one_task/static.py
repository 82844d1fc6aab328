"""What the methods for one task with fixed classes share."""

from collections.abc import Callable

import numpy as np
import scipy

from fedrnc.maths import Array
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.interface.phase import Phase
from fedrnc.strategies.interface.sampling import everyone
from fedrnc.strategies.interface.site import Site


class Static(FedAvg):
    """A method that remembers nothing, since no other task follows."""

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """The model was trained on the method's corrections, so a person sees them."""
        suggested, score = super().judge(site, rows, probabilities)
        labels = site.ledger.label[rows]
        return np.where(labels != site.ledger.given[rows], labels, suggested), score


def at_all_sites(name: str, step: Callable[[Site], Reply]) -> Phase:
    """One exchange, so that every site acts on the same global model."""
    return Phase(name, 1, step, choose=everyone)


def global_view(site: Site, rows: Array) -> Array:
    """The global model's log-probabilities. Minus a label's is its cross-entropy."""
    view: Array = scipy.special.log_softmax(
        site.logits(site.global_model(), rows), axis=1
    )
    return view


def losses_of(view: Array, labels: Array) -> Array:
    """(samples,): the cross-entropy of each label, under (samples, classes)."""
    losses: Array = -view[np.arange(len(labels)), labels]
    return losses


def confident(view: Array, least: float) -> Array:
    """(samples,): whether the likeliest class has at least this probability."""
    mask: Array = np.exp(view.max(axis=1)) >= least
    return mask


def highest(scores: Array, among: Array, count: float) -> Array:
    """The places of the `count` highest scores under a mask, rounded down."""
    places = np.flatnonzero(among)
    return places[np.argsort(-scores[places], kind="stable")[: int(count + 1e-9)]]


def relabel_worst(
    site: Site, rows: Array, view: Array, flagged: Array, share: float, least: float
) -> None:
    """The flagged share with the highest losses adopts the confident predictions."""
    losses = losses_of(view, site.ledger.label[rows])
    top = highest(losses, flagged, share * flagged.sum())
    top = top[confident(view[top], least)]
    site.ledger.correct(rows[top], view[top].argmax(axis=1))
