"""As a task closes at a site with its own data: its verdicts, and its test."""

import numpy as np
import scipy

from fedrnc.learning import training
from fedrnc.maths import Array, intervals, metrics
from fedrnc.maths.verdicts import NO_CLASS, misfiled, mostly_doubted, rivals
from fedrnc.protocol.messages import (
    MAX_CONFUSIONS,
    MAX_MISFILED,
    Doubts,
    Habits,
)
from fedrnc.site.client.lifecycle import Lifecycle
from fedrnc.site.store.ledger import Ledger
from fedrnc.site.store.state import Gain
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import Site

CHUNK = 2048  # images in memory at once


def judge_all(lifecycle: Lifecycle) -> dict[str, object]:
    """Score every sample that still has an image or a feature, with the final model.

    Returns the counts that the server is told, as fields of a Summary.
    """
    site, method, samples = lifecycle.site, lifecycle.method, lifecycle.state.samples
    if not site.classes:  # a later task brings some
        return {}
    ledger, model = site.ledger, site.model(final_weights(site.received))
    live = np.flatnonzero([bool(sample.file) for sample in samples])
    predicted, doubt = np.full(len(ledger.given), -1), method.worth_a_look or np.inf
    for start in range(0, len(live), CHUNK):
        rows, inputs = lifecycle.inputs(live[start : start + CHUNK])
        probabilities = scipy.special.softmax(training.logits(model, inputs), axis=1)
        enter_verdicts(site, method, rows, probabilities)
        predicted[rows] = probabilities.argmax(axis=1)

    rows = np.flatnonzero(ledger.held_out & ledger.trusted & (predicted >= 0))
    labels, groups = ledger.label[rows], [samples[row].group for row in rows]
    lifecycle.header.gain = _gain(lifecycle, rows, predicted[rows])
    disputed = (ledger.score[rows] >= doubt) & ~ledger.decided[rows]
    right = predicted[rows] == labels
    tally = intervals.tally(
        labels, right, disputed, np.array(groups, int), site.classes
    )
    live = live[~ledger.unlabelled[live]]
    habits = habits_of(site, method, live)
    return {
        "held_out": [tuple(row[:2]) for row in tally.tolist()],
        "spread": [tuple(row[2:]) for row in tally.tolist()],
        "confusions": metrics.confusions(labels, predicted[rows], MAX_CONFUSIONS),
        "doubts": _doubts(ledger, live),
        "habits": habits,
        "amiss": int(habits is not None),
    }


def enter_verdicts(
    site: Site, method: Method, rows: Array, probabilities: Array
) -> None:
    """Judge these rows, given the final model's probabilities, (rows, classes)."""
    ledger = site.ledger
    if (bare := ledger.unlabelled[rows]).any():
        proposals = method.propose(site, rows[bare], probabilities[bare])
        ledger.suggested[rows[bare]], ledger.score[rows[bare]] = proposals
        rows, probabilities = rows[~bare], probabilities[~bare]
        if not len(rows):
            return
    ledger.suggested[rows], ledger.score[rows] = method.judge(site, rows, probabilities)
    unsure = ledger.score[rows] >= (method.worth_a_look or np.inf)
    ledger.rival[rows] = rivals(probabilities, ledger.given[rows], unsure)


def habits_of(site: Site, method: Method, rows: Array) -> Habits | None:
    """Find the site's labelling habits, from the verdicts on its undecided samples."""
    ledger = site.ledger
    rows = rows[~ledger.decided[rows] & np.isfinite(ledger.score[rows])]
    given, believed = ledger.given[rows], ledger.suggested[rows]
    doubt = believed != given
    if method.worth_a_look:  # its scores are probabilities, and say more
        doubt = ledger.score[rows]
        believed = np.where(
            (doubt > 0.5) & (believed == given), ledger.rival[rows], believed
        )
    if mostly_doubted(doubt, site.classes):
        return Habits(mostly_doubted=True)
    pairs = misfiled(given, believed, site.groups(rows))[:MAX_MISFILED]
    return Habits(misfiled=pairs) if pairs else None


def _doubts(ledger: Ledger, rows: Array) -> Doubts:
    """Count the labels by where they stand, as the review and the label table do."""
    decided, trusted = ledger.decided[rows], ledger.trusted[rows]
    other, none = (
        (ledger.suggested != ledger.given)[rows],
        ledger.suggested[rows] == NO_CLASS,
    )
    masks = {
        "changed": ~decided & other & ~none,
        "set_aside": ~decided & none,
        "decided": decided & trusted,
        "excluded": decided & ~trusted,
    }
    return Doubts(**{name: int(mask.sum()) for name, mask in masks.items()})


def _gain(lifecycle: Lifecycle, rows: Array, predicted: Array) -> Gain | None:
    site = lifecycle.site

    def accuracy(found: Array) -> float | None:
        labels = site.ledger.label[rows]
        return metrics.mean(metrics.class_accuracy(found, labels, site.classes))

    if (together := accuracy(predicted)) is None:
        return None
    gain = Gain(images=len(rows), federation=together)
    if weights := lifecycle.fit_alone():
        logits = training.logits(site.model(weights), site.inputs(rows))
        gain.alone = accuracy(logits.argmax(axis=1))
    return gain
