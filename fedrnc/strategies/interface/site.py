"""A site during one step, as a method sees it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fedrnc import learning
from fedrnc.base.seeding import generator
from fedrnc.data_prep.readers.dataset import empty_images
from fedrnc.learning import backbones
from fedrnc.maths import Array, Arrays, Records
from fedrnc.maths.blocks import Rows
from fedrnc.maths.head import only_classes
from fedrnc.protocol.messages import Problem, SiteError, TrainRequest, failing_as
from fedrnc.site.store.state import SiteState

if TYPE_CHECKING:
    from torch import Tensor

MEMO = (
    "memo"  # a stored record of what follows from the samples, whoever else takes part
)


class Site:
    """A site as a method sees it: its ledger, its images and what the server sent.

    No true label is here.

    Samples are addressed by their rows in the ledger, as an integer array (rows,).
    """

    def __init__(
        self,
        state: SiteState,
        request: TrainRequest,
        received: Records,
        device: str,
        own_data: bool,
        secret: bytes = b"",
    ) -> None:
        self.name = state.header.site
        self.ledger = state.ledger
        self.counters = state.header.counters  # whole numbers that a method keeps here
        self.stored = state.stored  # arrays that a method keeps here between steps
        self.architecture = request.architecture
        self.settings = request.settings
        self.task = request.task
        self.phase = request.phase
        self.round = request.round
        self.classes = len(request.classes)
        self.received = received
        self.own_data = own_data  # whether the images are the site's own
        self.secret = secret  # for noise that the server must not know
        self.summands = request.summands
        self.heard = request.last_step == state.header.step  # its last reply was taken
        self.penalty: learning.training.Loss | None = (
            None  # a denoiser's, added to any loss
        )
        self.work = 0
        self.device = device
        self._by_row = state.by_row
        buffered = np.flatnonzero(state.ledger.buffered)
        self._parts: list[tuple[Array, Rows]] = [(buffered, state.buffer)]
        self._encoded: Array | None = None  # the features of the second part
        self.seed()

    def seed(self, *purpose: str | int) -> None:
        """Start `rng` anew, from the run's seed, the site's name and the purpose.

        For a plug-in, so too the global generators, which dropout draws from.
        """
        seed, key = self.settings.seed, (self.name, *purpose)
        self.rng = generator(seed, *key)
        if self.settings.has_plugin:  # it takes longer than a small site's step
            learning.seeding.seed_globals(generator(seed, *key, "globals"))

    def global_model(self, classes: Array | None = None) -> learning.models.Classifier:
        """A fresh copy of the server's model, with a head for these classes or all.

        `classes` is (chosen classes,) of class indices, in the order of the outputs.
        """
        weights = self.received["weights"]
        if classes is not None:
            weights = only_classes(weights, classes)
        return self.model(weights)

    def model(self, weights: Arrays) -> learning.models.Classifier:
        """A fresh model with these weights, in the shapes of `received["weights"]`.

        Only the head may have other classes, or be of another kind.
        """
        return learning.models.load_model(self.architecture, weights, self.device)

    def inputs(self, rows: Array) -> Array:
        """Return the model's inputs for the held `rows`, (rows,).

        That is uint8 (rows, size, size, 3), or frozen (rows, features).
        """
        if "features" in self._by_row:  # a method that refits has them for all rows
            spec = self.architecture.pretrained
            assert spec
            features = self._by_row["features"][rows, : spec.width]
            return features.astype(np.float32, copy=False)
        if self._encoded is None:
            return self.encode(self._held(rows))
        held = self._parts[1][0]
        known = np.isin(rows, held) & self.ledger.held[rows]
        inputs = np.empty((len(rows), self._encoded.shape[1]), self._encoded.dtype)
        inputs[known] = self._encoded[np.searchsorted(held, rows[known])]
        inputs[~known] = self.encode(self._held(rows[~known]))
        return inputs

    def outputs(self, rows: Array) -> Array:
        """Return all that the frozen pass gave for `rows`, (rows,), in a refit.

        That is (rows, outputs): each feature, and then any tokens for an adapter.
        """
        return self._by_row["features"][rows]

    def groups(self, rows: Array) -> Array:
        """A number for each of `rows`, (rows,), that shots of one scene share."""
        if "samples" not in self._by_row:  # a benchmark's images are all apart
            return rows
        return self._by_row["groups"][rows]

    def owners(self, rows: Array) -> Array:
        """A number for the patient or the like of each of `rows`, (rows,), or 0."""
        if "samples" not in self._by_row:
            return np.zeros(len(rows), int)
        return self._by_row["owners"][rows]

    def relabelled(self, rows: Array) -> Array:
        """Whether a person gave each of `rows`, (rows,), a new or a first label."""
        ledger = self.ledger
        if "samples" not in self._by_row:
            return np.asarray(ledger.decided & (ledger.label != ledger.given))[rows]
        return self._by_row["relabelled"][rows]

    def encode(self, images: Array) -> Array:
        """Turn any uint8 images, (samples, size, size, 3), into the model's inputs.

        That is the images themselves, or frozen (samples, features).
        """
        with failing_as(Problem.MODEL):
            return backbones.feature_cache.inputs_for(
                self.architecture, images, self.device
            )

    def features(self, model: learning.models.Classifier, rows: Array) -> Array:
        """Return what the model's head sees, (rows, features), for `rows`, (rows,)."""
        return learning.training.features(model, self.inputs(rows))

    def logits(self, model: learning.models.Classifier, rows: Array) -> Array:
        """Return the model's outputs, (rows, classes), for `rows`, (rows,)."""
        return learning.training.logits(model, self.inputs(rows))

    def tensor(self, array: Array) -> Tensor:
        """A copy of an array of any shape on the site's device, for a loss to use.

        float64 becomes float32, since Apple's GPUs lack it.
        """
        import torch

        narrow = torch.float32 if np.asarray(array).dtype == np.float64 else None
        return torch.tensor(array, dtype=narrow, device=self.device)

    def images(self, rows: Array) -> Array:
        """Return the uint8 images, (rows, size, size, 3), of held `rows`, (rows,).

        With `data.crop=whole`, each picture lies on a grey square.
        """
        return backbones.preprocessing.padded(self._held(rows))

    def _held(self, rows: Array) -> Array:
        if not self.ledger.held[rows].all():
            raise IndexError("the image of a sample that left the buffers is gone")
        images = empty_images(len(rows), self.settings.data.size)
        for held, pixels in self._parts:
            places = np.flatnonzero(np.isin(rows, held))
            # In chunks, since indexing makes a copy on the way.
            for start in range(0, len(places), 1024):
                chunk = places[start : start + 1024]
                images[chunk] = pixels[np.searchsorted(held, rows[chunk])]
        return images

    def fit(
        self,
        model: learning.models.Classifier,
        rows: Array,
        labels: Array,
        loss: learning.training.Loss | None = None,
        mixup: float = 0,
        optimizer: learning.training.Optimizer | None = None,
        **changes: float,
    ) -> float | None:
        """Train as `train.*` says, but for the changes, and return the mean loss.

        `rows` and `labels` are (rows,). The default loss is cross-entropy, and the
        default optimiser is SGD over all the model's weights.
        """
        train = self.settings.train.model_copy(update=changes)
        loss = loss or learning.training.plain_loss
        if penalty := self.penalty:
            loss = learning.training.summed(loss, penalty)
        inputs = self.inputs(rows)
        mean = learning.training.fit(
            model, inputs, labels, train, self.rng, loss, mixup, optimizer, rows
        )
        return self.worked(train.epochs * len(rows), mean)

    def worked(self, samples: int, loss: float | None) -> float | None:
        """Count samples passed forward and back, and pass on their loss if sound."""
        if loss is not None and not math.isfinite(loss):
            raise SiteError(Problem.DIVERGED)
        self.work += samples
        return loss

    def hold(self, rows: Array, images: Rows, features: Array | None = None) -> None:
        """Take up the images of the held rows that are not buffered, ascending.

        `rows` is (rows,), and `images` is uint8 (rows, size, size, 3). With their
        frozen `features`, the images are read only if they are asked for.
        """
        self._parts[1:], self._encoded = [(rows, images)], features

    def trim(self, rows: Array) -> Array:
        """Let go of all samples but these, and return their images, as stored.

        `rows` is (rows,). The result is (distinct rows, size, size, 3), by ascending
        row.
        """
        rows = np.unique(rows)
        images = self._held(rows)
        self._parts, self._encoded = [(rows, images)], None
        self.ledger.held = np.isin(np.arange(len(self.ledger.held)), rows)
        self.ledger.buffered = self.ledger.held.copy()
        return images
