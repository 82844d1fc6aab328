"""As a task closes at a site with its own data: its verdicts, and its test."""

import copy

import numpy as np
import scipy

from fedrnc.learning import training
from fedrnc.maths import Array, Arrays, intervals, metrics
from fedrnc.maths.verdicts import NO_CLASS, misfiled, mostly_doubted, rivals
from fedrnc.protocol.messages import (
    MAX_CONFUSIONS,
    MAX_MISFILED,
    Doubts,
    Habits,
    Problem,
    failing_as,
)
from fedrnc.site.folder.own_data import OwnData
from fedrnc.site.store.ledger import Ledger
from fedrnc.site.store.state import Gain
from fedrnc.strategies.catalogue import refits
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.site import Site
from fedrnc.strategies.interface.sums import add_up

CHUNK = 2048  # images in memory at once


def judge_all(site: Site, data: OwnData, method: Method) -> dict[str, object]:
    """Score every sample that still has an image or a feature, with the final model.

    Returns the counts that the server is told, as fields of a Summary.
    """
    if not site.classes:  # a later task brings some
        return {}
    ledger, model = site.ledger, site.model(final_weights(site.received))
    live = np.flatnonzero([bool(sample.file) for sample in data.samples])
    predicted, doubt = np.full(len(ledger.given), -1), method.worth_a_look or np.inf
    for start in range(0, len(live), CHUNK):
        rows, inputs = _inputs(site, data, live[start : start + CHUNK])
        probabilities = scipy.special.softmax(training.logits(model, inputs), axis=1)
        enter_verdicts(site, method, rows, probabilities)
        predicted[rows] = probabilities.argmax(axis=1)

    rows = np.flatnonzero(ledger.held_out & ledger.trusted & (predicted >= 0))
    labels, groups = ledger.label[rows], [data.samples[row].group for row in rows]
    data.state.header.gain = _gain(site, method, rows, predicted[rows])
    disputed = (ledger.score[rows] >= doubt) & ~ledger.decided[rows]
    right = predicted[rows] == labels
    tally = intervals.tally(
        labels, right, disputed, np.array(groups, int), site.classes
    )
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
    ledger.suggested[rows], ledger.score[rows] = method.judge(site, rows, probabilities)
    unsure = ledger.score[rows] >= (method.worth_a_look or np.inf)
    ledger.rival[rows] = rivals(probabilities, ledger.given[rows], unsure)


def habits_of(site: Site, method: Method, rows: Array) -> Habits | None:
    """From the verdicts on those of these samples that no person has decided."""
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
    """As the site's review and its table of labels have them."""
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


def _inputs(site: Site, data: OwnData, rows: Array) -> tuple[Array, Array]:
    """Those of the rows that the model can still be shown, and what it takes."""
    if refits(site.settings.method):
        return rows, site.inputs(rows)
    held, others = rows[site.ledger.held[rows]], rows[~site.ledger.held[rows]]
    with failing_as(Problem.DATA):
        images, found = data.images(others)
    inputs = np.concatenate([site.inputs(held), site.encode(images)])
    return np.append(held, others[found]), inputs


def _gain(site: Site, method: Method, rows: Array, predicted: Array) -> Gain | None:
    def accuracy(found: Array) -> float | None:
        labels = site.ledger.label[rows]
        return metrics.mean(metrics.class_accuracy(found, labels, site.classes))

    if (together := accuracy(predicted)) is None:
        return None
    gain = Gain(images=len(rows), federation=together)
    if refits(site.settings.method):
        logits = training.logits(
            site.model(_fit_alone(site, method)), site.inputs(rows)
        )
        gain.alone = accuracy(logits.argmax(axis=1))
    return gain


def _fit_alone(site: Site, method: Method) -> Arrays:
    """The weights that a federation of this one site would reach. Nothing is sent."""
    alone, records = copy.copy(site), {"weights": site.received["weights"]}
    alone.ledger, alone.stored = copy.deepcopy(site.ledger), {}
    for phase in method.phases():
        for _ in range(phase.rounds):
            if phase.until(records):
                break
            alone.received = {n: records[n] for n in ("weights", *phase.receives)}
            totals = add_up(phase.sends, records, [phase.step(alone)])
            records |= phase.update(records, totals)
    return final_weights(records)
