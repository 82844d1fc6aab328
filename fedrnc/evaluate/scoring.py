"""Work out the figures from labels and a model's outputs."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from fedrnc.evaluate.result import (
    Bin,
    Calibration,
    ClassFigures,
    Confusion,
    Figure,
    Figures,
    Threshold,
    Unknown,
)
from fedrnc.maths import Array, figures
from fedrnc.maths.verdicts import NO_CLASS

BINS = 10


@dataclass(frozen=True)
class Outputs:
    """A test's arrays, each with a row for every image.

    A label beyond the columns of `probabilities` is a class that the model lacks.
    """

    labels: Array
    probabilities: Array
    answers: Array  # NO_CLASS for "unknown"
    strange: Array  # whether the model would call it unknown, if it is asked to
    groups: Array

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, **{f.name: vars(self)[f.name][rows] for f in fields(self)})

    @property
    def known(self) -> Array:
        """Mark the images whose class the model has."""
        return self.labels < int(self.probabilities.shape[1])

    def share(self, hits: Array, among: Array) -> Figure | None:
        return _figure(figures.share(hits[among], self.groups[among]))


def score(test: Outputs, names: list[str], sensitivity: float) -> Figures:
    """Score a test. `names` has the model's classes, and then those that it lacks."""
    count, known = test.probabilities.shape[1], test.known
    return Figures(
        images=len(test.labels),
        groups=len(np.unique(test.groups)),
        accuracy=test.share(test.answers == test.labels, known),
        balanced_accuracy=balanced_accuracy(test),
        classes={names[c]: _of_class(test, c, sensitivity) for c in range(count)},
        confusion=_confusion(test, names),
        calibration=_calibration(test[known]) if known.any() else None,
        unknown=Unknown(
            classes=[names[c] for c in np.unique(test.labels[~known])],
            foreign=test.share(test.strange, ~known),
            known=test.share(test.strange, known),
        ),
    )


def balanced_accuracy(test: Outputs) -> Figure | None:
    """Average the sensitivity over the classes that the model and the test share."""
    labels, known = test.labels[test.known], test.known
    weights = 1 / np.bincount(labels)[labels]
    right = test.answers[known] == labels
    return _figure(figures.share(right, test.groups[known], weights))


def _of_class(test: Outputs, index: int, sensitivity: float) -> ClassFigures:
    ours, scores = test.labels == index, test.probabilities[:, index].astype(np.float64)

    def rates(called: Array) -> dict[str, Figure | None]:
        return {
            "sensitivity": test.share(called, ours),
            "specificity": test.share(~called, ~ours),
            "precision": test.share(ours, called),
        }

    threshold = None
    if ours.any():
        least = figures.threshold_for(scores[ours], sensitivity)
        value = figures.rounded_down(least, scores)
        threshold = Threshold(value=value, **rates(scores >= value))
    return ClassFigures(
        images=int(ours.sum()),
        auc=_figure(figures.auc(scores, ours, test.groups)),
        threshold=threshold,
        **rates(test.answers == index),
    )


def _confusion(test: Outputs, names: list[str]) -> Confusion:
    labels, rows = np.unique(test.labels, return_inverse=True)
    answers = names[: test.probabilities.shape[1]]
    answers += [""] * bool((test.answers == NO_CLASS).any())
    counts = np.zeros((len(labels), len(answers)), int)
    np.add.at(counts, (rows, test.answers), 1)  # NO_CLASS is the last column
    return Confusion(
        labels=[names[c] for c in labels], answers=answers, counts=counts.tolist()
    )


def _calibration(test: Outputs) -> Calibration:
    """Hold the likeliest class's probability against how often that class is right."""
    shares = test.probabilities.astype(np.float64)
    confidence, right = shares.max(axis=1), shares.argmax(axis=1) == test.labels
    edges = np.linspace(0, 1, BINS + 1)
    places = np.searchsorted(edges[1:-1], confidence)
    own = shares[np.arange(len(shares)), test.labels]
    return Calibration(
        error=np.abs(np.bincount(places, right - confidence)).sum() / len(right),
        brier=np.mean(np.square(shares).sum(axis=1) - 2 * own + 1),
        log_loss=-np.log(own.clip(np.finfo(test.probabilities.dtype).eps)).mean(),
        bins=[
            Bin(
                low=place / BINS,
                high=(place + 1) / BINS,
                images=int((places == place).sum()),
                confidence=confidence[places == place].mean(),
                accuracy=test.share(right, places == place),
            )
            for place in np.unique(places)
        ],
    )


def _figure(estimate: figures.Estimate | None) -> Figure | None:
    return Figure(**estimate._asdict()) if estimate else None
