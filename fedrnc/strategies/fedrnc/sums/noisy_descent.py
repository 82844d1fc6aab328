"""A linear head fitted from noisy sums, to each of which a sample adds at most 1.

That length is the sensitivity on which the privacy budget rests. It holds whatever the
server has sent, and a sample's part depends on no other sample.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from fedrnc.maths import Array, Arrays
from fedrnc.maths.class_sums import one_hot

CLIP = 0.35  # the length to which a sample's gradient is cut
BIAS = 0.1  # the constant input
STEP, NOISE_STEP = 20.0, 0.2  # without noise; and the most noise, in logits, of a step
MOMENTUM = 0.5
FIRST_RATE, LEAST_RATE, MOST_RATE = 0.2, 0.005, 0.9  # of wrong labels
# How a sample's length is shared out. The squares in each record add up to under 1.
CENTRE, COUNT = 0.707, 0.707
GRADIENT, SCALAR = 0.989, 0.1


def census(units: Array, labels: Array, classes: int) -> Arrays:
    """The sum of the features, (samples, features), and how many each class has."""
    return {
        "features": CENTRE * _clipped(units).sum(axis=0),
        "counts": COUNT * np.bincount(labels, minlength=classes),
    }


@dataclass(frozen=True)
class Descent:
    """What the server has made of the totals so far."""

    centre: Array  # (features,), of the unit features
    counts: Array  # (classes,)
    head: Array  # (classes, features + 1), on centred features
    velocity: Array
    rate: Array  # of wrong labels
    sharpness: Array  # the factor that calibrates the head's logits

    @classmethod
    def begun(cls, total: Arrays, noise: float, earlier: Self | None) -> Self:
        """Start a descent from all sites' `census`.

        What an `earlier` fit has paid for is kept.
        """
        counts = np.maximum(total["counts"] / COUNT, max(noise / COUNT, 0.1))
        summed = total["features"] / CENTRE
        squares, excess = float(summed @ summed), len(summed) * (noise / CENTRE) ** 2
        centre = summed * max(1 - excess / max(squares, 1e-9), 0) / counts.sum()
        centre = 0.95 * _clipped(centre[None] / 0.95)[0]
        head = np.zeros((len(counts), len(centre) + 1))
        new = cls(centre, counts, head, head, np.array(FIRST_RATE), np.array(1.0))
        if earlier is None:
            return new
        weight, bias = earlier.plain()
        rows = np.column_stack([weight * new.spread, (bias + weight @ centre) / BIAS])
        head = np.vstack([rows / earlier.sharpness, head[len(rows) :]])
        return replace(new, head=head, rate=earlier.rate, sharpness=earlier.sharpness)

    @property
    def spread(self) -> float:
        """The usual distance of a unit feature from the centre."""
        return float(np.sqrt(max(1 - self.centre @ self.centre, 0.01)))

    def plain(self) -> tuple[Array, Array]:
        """The weights and biases for unit features, with all classes equally likely."""
        weight = self.sharpness * self.head[:, :-1] / self.spread
        return weight, self.sharpness * BIAS * self.head[:, -1] - weight @ self.centre

    def gradient(
        self, units: Array, labels: Array, sure: Array
    ) -> tuple[Arrays, Array]:
        """A site's record, and its samples' calibrated soft labels.

        `units` is (samples, features). `sure`, (samples,), marks the `labels` that are
        beyond doubt.
        """
        inputs = np.column_stack(
            [(units - self.centre) / self.spread, np.full(len(units), BIAS)]
        )
        logits, offsets = inputs @ self.head.T, np.log(self.counts)
        rate = np.where(sure, 0, self.rate)[:, None]
        predicted = scipy.special.softmax(logits + offsets, axis=1)
        errors = predicted - posterior(predicted, labels, rate)

        # The product of two rows of at most unit length has at most unit length.
        directions = _clipped(inputs)
        lengths = np.maximum(np.linalg.norm(inputs, axis=1, keepdims=True), 1)
        gradient = _clipped(errors * lengths / CLIP).T @ directions

        predicted = scipy.special.softmax(self.sharpness * logits + offsets, axis=1)
        soft, rows = posterior(predicted, labels, rate), np.arange(len(labels))
        scalars = np.column_stack(
            [
                1 - soft[rows, labels] - rate[:, 0],
                (soft - predicted)[rows, predicted.argmax(axis=1)],
            ]
        )
        scalars = np.clip(np.nan_to_num(scalars), -1, 1).sum(axis=0)
        return {"gradient": GRADIENT * gradient, "scalars": SCALAR * scalars}, soft

    def stepped(self, total: Arrays, noise: float) -> Self:
        """Take one step with momentum. More noise makes it shorter."""
        slowness = self.counts / STEP + noise / NOISE_STEP
        velocity = MOMENTUM * self.velocity - total["gradient"] / slowness[:, None]
        doubt, modesty = total["scalars"] / (SCALAR * self.counts.sum() + 10 * noise)
        return replace(
            self,
            head=self.head + velocity,
            velocity=velocity,
            rate=np.array(np.clip(self.rate + doubt, LEAST_RATE, MOST_RATE)),
            sharpness=np.array(self.sharpness * np.exp(np.clip(2 * modesty, -1, 1))),
        )


def posterior(predicted: Array, labels: Array, rate: Array | float) -> Array:
    """Return the posterior of the true class, (samples, classes).

    `rate` is the share of the labels that are taken to be random.
    """
    classes = predicted.shape[1]
    prior = (1 - rate) * one_hot(labels, classes) + rate / classes
    joint = prior * (predicted + 1e-12)
    soft: Array = joint / joint.sum(axis=1, keepdims=True)
    return soft


def _clipped(rows: Array) -> Array:
    """The rows, cut to a length of at most 1. One that is not finite becomes zeros."""
    rows = rows.astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.where(np.isfinite(lengths), rows / np.maximum(lengths, 1), 0)
