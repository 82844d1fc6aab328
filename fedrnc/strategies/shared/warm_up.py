"""A throw-away model that learns a new task briefly, and so fits wrong labels worst."""

from __future__ import annotations

import numpy as np

from fedrnc import learning
from fedrnc.maths import Array
from fedrnc.strategies.interface.site import Site


def warmed_up(
    site: Site, rows: Array, epochs: int, lr: float
) -> tuple[learning.models.Classifier, Array]:
    """Train a copy of the global model, with a head for the given labels of `rows`.

    Returns those labels too, (rows,), as places in that head.
    """
    classes, labels = np.unique(site.ledger.given[rows], return_inverse=True)
    model = site.global_model(classes)
    site.fit(model, rows, labels, logit_adjust=False, epochs=epochs, lr=lr)
    return model, labels
