"""A site during one step, as a method sees it."""

import math

import numpy as np

from fedrnc.learning import models, training
from fedrnc.maths import Array, Records
from fedrnc.protocol import Order, Problem, SiteError
from fedrnc.seeding import generator
from fedrnc.sites.state import SiteState


class Site:
    """The ledger, the held images and what the server sent. No true label is here.

    Samples are addressed by their rows in the ledger.
    """

    def __init__(
        self, state: SiteState, order: Order, received: Records, device: str
    ) -> None:
        self.name = state.notes.site
        self.ledger = state.ledger
        self.memo = state.notes.memo
        self.settings = order.settings
        self.task = order.task
        self.round = order.round
        self.classes = len(order.classes)
        self.received = received
        self.work = 0
        self._device = device
        self._images = state.buffer
        self.seed()

    def seed(self, *purpose: str | int) -> None:
        """Start `rng` anew, from the run's seed, the site's name and the purpose."""
        self.rng = generator(self.settings.seed, self.name, *purpose)

    def global_model(self, classes: Array | None = None) -> models.Classifier:
        """A fresh copy of the server's model, with a head for these classes or all."""
        weights = self.received["weights"]
        if classes is not None:
            weights = weights | {key: weights[key][classes] for key in models.HEAD}
        name, size = self.settings.model.name, self.settings.data.size
        return models.load_model(name, size, weights, self._device)

    def images(self, rows: Array) -> Array:
        """The images of held rows."""
        if not self.ledger.held[rows].all():
            raise IndexError("the image of a sample that left the buffers is gone")
        images: Array = self._images[np.cumsum(self.ledger.held)[rows] - 1]
        return images

    def fit(
        self, model: models.Classifier, rows: Array, labels: Array, **changes: float
    ) -> float | None:
        """Train as `train.*` says, but for the changes, and return the mean loss."""
        train = self.settings.train.model_copy(update=changes)
        loss = training.fit(model, self.images(rows), labels, train, self.rng)
        if loss is not None and not math.isfinite(loss):
            raise SiteError(Problem.DIVERGED)
        self.work += train.epochs * len(rows)
        return loss

    def hold(self, images: Array) -> None:
        """Take up the images of the open task, whose rows end the ledger."""
        self._images = np.concatenate([self._images, images])

    def trim(self, rows: Array) -> Array:
        """Let go of all samples but these, and return their images."""
        rows = np.unique(rows)
        self._images = self.images(rows)
        self.ledger.held[:] = False
        self.ledger.held[rows] = True
        return self._images
