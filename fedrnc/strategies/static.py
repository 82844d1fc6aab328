"""What the methods for one task with fixed classes share."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from fedrnc.maths import Array
from fedrnc.maths.verdicts import judge_labels
from fedrnc.protocol import Reply
from fedrnc.sites.site import Site
from fedrnc.strategies.draws import everyone
from fedrnc.strategies.method import Learner, Phase


class Static(Learner):
    def remember(self, site: Site, size: int) -> Array:
        return site.ledger.clean[:0]

    def judge(
        self, site: Site, rows: Array, probabilities: Array
    ) -> tuple[Array, Array]:
        """The model was trained on the method's corrections, so a person sees them."""
        ledger, given = site.ledger, site.ledger.given[rows]
        suggested, score = judge_labels(probabilities, given, ~ledger.trusted[rows])
        labels = ledger.label[rows]
        return np.where(labels != given, labels, suggested), score


def at_all_sites(name: str, step: Callable[[Site], Reply]) -> Phase:
    """One exchange, so that every site acts on the same global model."""
    return Phase(name, 1, step, choose=everyone)


def global_view(site: Site, rows: Array) -> Array:
    """The global model's log-probabilities. Minus a label's is its cross-entropy."""
    view: Array = log_softmax(site.logits(site.global_model(), rows), axis=1)
    return view


def losses_of(view: Array, labels: Array) -> Array:
    losses: Array = -view[np.arange(len(labels)), labels]
    return losses


def confident(view: Array, least: float) -> Array:
    mask: Array = np.exp(view.max(axis=1)) >= least
    return mask


def highest(scores: Array, among: Array, count: float) -> Array:
    """The places of the `count` highest scores under a mask, rounded down."""
    places = np.flatnonzero(among)
    return places[np.argsort(-scores[places], kind="stable")[: int(count + 1e-9)]]
