"""Softmax regression by L-BFGS, for a server that gets only sums over the samples.

All is in whitened coordinates, and shaped (classes, features + 1) as in whitening.py.
The objective is

    sum of logsumexp(head @ x)  -  <head, targets>  +  penalty / 2 * |weights|²

where `targets` holds the class sums under the soft labels. Only the middle term depends
on labels, and it has no curvature. So labels may change at every step, and all that
L-BFGS has learned about the curvature stays true.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.whitening import Whitening, discriminant

MEMORY = 12  # steps that L-BFGS remembers
RADIUS = 0.5  # the most that a step moves the logits, as a root mean square
EDGE = 0.7  # a class's unsure samples lie about this far out towards its mean


def penalty_of(space: Whitening) -> float:
    """Half of the mean squared distance from a sample to its class's mean."""
    return float(space.within.sum() / 2)


def first_head(space: Whitening, targets: Array) -> Array:
    """The discriminant head, softened to about what the penalty will allow."""
    head, counts = discriminant(targets), targets[:, -1]
    length = max(np.square(head[:, :-1]).sum(axis=1).mean(), 1e-9)
    head *= min((np.log(len(head)) + 1) / length, counts.mean() / penalty_of(space))
    head[:, -1] += np.log(counts)
    centred: Array = head - head.mean(axis=0)
    return centred


def leverage(space: Whitening, damped: Array) -> Array:
    """(classes,): how far a logit follows one typical sample's error.

    `damped`, (classes,), sums v / (1 + v * leverage) for v = p (1 - p). That is what
    the other samples add to the curvature, as one sample sees it.
    """
    each = space.within / (damped[:, None] * space.within + penalty_of(space))
    total: Array = each.sum(axis=1) + 1 / (damped + 1)
    return total


@dataclass(frozen=True)
class Point:
    """A head, and what the samples said of it. None of it depends on their labels."""

    head: Array
    partition: Array  # (): the sum of logsumexp
    expected: Array  # the class sums under the head's probabilities p: its gradient
    curvature: Array  # (classes,): the sum of p (1 - p)

    def objective(self, targets: Array, penalty: float) -> float:
        """What is minimised, under these class sums."""
        size = np.square(self.head[:, :-1]).sum()
        return float(self.partition - np.vdot(self.head, targets) + penalty / 2 * size)


@dataclass(frozen=True)
class Search(Point):
    """The best point so far, and the steps that were tried from such points."""

    steps: Array  # (remembered, classes, features + 1)
    changes: Array  # of `expected`, by each step

    @classmethod
    def starting_at(cls, point: Point) -> Self:
        """A search that has seen one point."""
        none = np.zeros((0, *point.head.shape), np.float32)
        return cls(**vars(point), steps=none, changes=none)

    def having_tried(self, point: Point, targets: Array, penalty: float) -> Self:
        """Learn from a point, and move to it if it is better under today's labels."""
        step, change = point.head - self.head, point.expected - self.expected
        better = point.objective(targets, penalty) <= self.objective(targets, penalty)
        return replace(
            self,
            **(vars(point) if better else {}),
            steps=np.concatenate([self.steps[1 - MEMORY :], [step]], dtype="f4"),
            changes=np.concatenate([self.changes[1 - MEMORY :], [change]], dtype="f4"),
        )

    def propose(self, space: Whitening, targets: Array) -> tuple[Array, float]:
        """The head to try next, and how far the objective may yet fall per sample."""
        penalty = np.append(np.full(len(space.total), penalty_of(space)), 0)
        gradient = self.expected - targets + penalty * self.head
        step = self._divided_by_curvature(gradient, space, penalty)
        step -= step.mean(axis=0)  # what all classes share changes no probability
        moved = np.sqrt(np.mean(np.square(step) @ np.append(space.total, 1)))
        gain = np.vdot(gradient, step) / 2 / targets[:, -1].sum()
        return self.head - step * RADIUS / max(moved, RADIUS), float(gain)

    def _divided_by_curvature(
        self, gradient: Array, space: Whitening, penalty: Array
    ) -> Array:
        """The two loops of L-BFGS (Nocedal and Wright, Algorithm 7.4)."""
        pairs = zip(self.steps, self.changes + penalty * self.steps, strict=True)
        known = [(s, y, sy) for s, y in pairs if (sy := np.vdot(s, y)) > 1e-9]
        rest, shares = gradient.copy(), []
        for s, y, sy in reversed(known):
            shares.append(np.vdot(s, rest) / sy)
            rest -= shares[-1] * y
        step = self._guess(rest, space)
        for _, y, sy in known[-1:]:
            step *= sy / np.vdot(y, self._guess(y, space))
        for (s, y, sy), share in zip(known, reversed(shares), strict=True):
            step += s * (share - np.vdot(y, step) / sy)
        return step

    def _guess(self, gradient: Array, space: Whitening) -> Array:
        """A Newton step, if each class's unsure samples were one round cloud."""
        counts = np.maximum(self.expected[:, -1:], 1e-9)
        clouds = EDGE * self.expected[:, :-1] / counts
        mass, by_bias = self.curvature[:, None] + 0.1, gradient[:, -1:]
        weight = gradient[:, :-1] - clouds * by_bias
        weight /= mass * space.total + penalty_of(space)
        bias = by_bias / mass - (clouds * weight).sum(axis=1, keepdims=True)
        return np.hstack([weight, bias])
