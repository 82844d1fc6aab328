"""Softmax regression by L-BFGS, for a server that gets only sums over the samples.

All is shaped (heads, classes, inputs), since several heads are fitted at once. Each has
whitened coordinates of its own, in which its objective is

    sum of logsumexp(head @ x + offsets)  -  <head, targets>  +  stiffness / 2 * |head|²

`targets` holds the class sums under the soft labels, so no other term needs a label.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedrnc.maths import Array
from fedrnc.strategies.fedrnc.sums.ridge import solved

MEMORY = 8  # steps that L-BFGS remembers
EDGE = 0.7  # a class's unsure samples lie about this far out towards its mean


@dataclass(frozen=True)
class Point:
    """Heads, with the objective and its gradient there."""

    head: Array
    objective: Array  # (heads,)
    gradient: Array


@dataclass(frozen=True)
class Problem:
    """The objective to minimise. Heads and sums come and go in scaled coordinates."""

    lowers: Array  # (heads, inputs, inputs): the Cholesky factors that whiten
    sums: Array  # the class sums under the soft labels
    stiffness: Array  # ()

    def sparing(self, heads: Array) -> Self:
        """Cap the stiffness where it leaves these heads about a third of their size.

        More would shrink them without turning them, faster than calibration can follow.
        """
        total = self.sums.sum(axis=1, keepdims=True)
        contrasts = self.sums - self.sums[..., -1:] * total / (total[..., -1:] + 1e-9)
        squares = np.square(heads @ self.lowers).sum() + 1e-9
        most = max(2 * np.vdot(heads, contrasts) / squares, 1e-6)
        return replace(self, stiffness=np.array(min(self.stiffness, most)))

    def whitened(self, sums: Array) -> Array:
        return np.stack([*map(solved, self.lowers, sums)])

    def unwhitened(self, head: Array) -> Array:
        pairs = zip(self.lowers, head, strict=True)
        return np.stack([solved(lower, rows, "T") for lower, rows in pairs])

    def point(self, head: Array, partition: Array, predicted: Array) -> Point:
        """Make a `Point` from whitened heads and the sites' sums.

        Those are the sums of logsumexp, and the sums under the heads' softmax.
        """
        pull, targets = float(self.stiffness) * head, self.whitened(self.sums)
        rest = (head * (pull / 2 - targets)).sum(axis=(1, 2), dtype="f8")
        return Point(
            head, partition + rest, self.whitened(predicted - self.sums) + pull
        )

    def newton(self, curvature: Array) -> Callable[[Array], Array]:
        """Make a function that divides by an estimate of the Hessian.

        It takes each class's unsure samples to be one round cloud.

        `curvature`, (heads, classes), is the sum of p (1 - p).
        """
        mass = np.maximum(curvature, 0)[..., None].astype("f4")
        counts = np.maximum(self.sums[..., -1:], 0.1).astype("f4")
        targets, samples = self.whitened(self.sums), counts.sum(axis=1, keepdims=True)
        centre = targets.sum(axis=1, keepdims=True) / samples
        clouds = centre + EDGE * (targets / counts - centre)
        level = float(self.stiffness) + mass / samples / 2
        reach = mass / (level + mass * np.square(clouds).sum(axis=2, keepdims=True))
        return lambda rows: (
            (rows - clouds * reach * (clouds * rows).sum(axis=2, keepdims=True)) / level
        )


@dataclass(frozen=True)
class Search(Point):
    """The best point so far, and the steps that were tried from such points."""

    steps: Array  # (remembered, heads, classes, inputs)
    changes: Array  # of the gradient, by each step

    @classmethod
    def starting_at(cls, point: Point) -> Self:
        none = np.zeros((0, *point.head.shape), "f4")
        return cls(**vars(point), steps=none, changes=none)

    def having_tried(self, point: Point) -> Self:
        """Learn from a point, and move to those of its heads that are better."""
        better = (point.objective <= self.objective)[:, None, None]
        return replace(
            self,
            head=np.where(better, point.head, self.head),
            objective=np.fmin(point.objective, self.objective),
            gradient=np.where(better, point.gradient, self.gradient),
            steps=_appended(self.steps, point.head - self.head),
            changes=_appended(self.changes, point.gradient - self.gradient),
        )

    def propose(self, problem: Problem, curvature: Array) -> tuple[Array, float]:
        """The heads to try next, and how far the objective may yet fall per sample."""
        step = self._divided_by_curvature(problem.newton(curvature))
        samples = np.maximum(problem.sums[..., -1].sum(axis=1), 1).astype("f4")
        # No step moves the logits by more than 1, as a root mean square.
        radius = np.sqrt(samples * step.shape[1])[:, None, None]
        share = radius / np.maximum(np.sqrt(_dot(step, step)), radius)
        gain = np.vdot(self.gradient, step) / 2 / samples.sum()
        return self.head - share * step, float(gain)

    def _divided_by_curvature(self, guess: Callable[[Array], Array]) -> Array:
        """Divide the gradient by the curvature, in the two loops of L-BFGS.

        See Nocedal and Wright, Algorithm 7.4.
        """
        known = [
            (s, y, (_dot(s, y) > 1e-6) / np.maximum(_dot(s, y), 1e-6))
            for s, y in zip(self.steps, self.changes, strict=True)
        ]
        step, shares = self.gradient.copy(), []
        for s, y, inverse in reversed(known):
            shares.append(inverse * _dot(s, step))
            step -= shares[-1] * y
        step = guess(step)
        for _, y, inverse in known[-1:]:
            step /= np.maximum(inverse * _dot(y, guess(y)), 0.1)
        for (s, y, inverse), share in zip(known, reversed(shares), strict=True):
            step += s * (share - inverse * _dot(y, step))
        return step


def _dot(one: Array, other: Array) -> Array:
    products: Array = np.einsum("hci,hci->h", one, other)
    return products[:, None, None]


def _appended(remembered: Array, new: Array) -> Array:
    return np.concatenate([remembered[1 - MEMORY :], [new]], dtype="f4")
