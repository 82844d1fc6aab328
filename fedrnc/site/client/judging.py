"""As a task closes at a site with its own data: its verdicts, and its test."""

from collections import Counter

import numpy as np

from fedrnc.maths import Array
from fedrnc.maths.verdicts import NO_CLASS, misfiled, mostly_doubted, rivals
from fedrnc.protocol.messages import (
    MAX_MISFILED,
    Doubts,
    Habits,
)
from fedrnc.site.client.examining import SiteTest, luck_of
from fedrnc.site.client.lifecycle import Lifecycle
from fedrnc.site.folder.own_data import OwnData
from fedrnc.site.store.clusters import Clusters
from fedrnc.strategies.interface.method import Method
from fedrnc.strategies.interface.site import Site

CHUNK = 2048  # images in memory at once
SURE = 0.8  # of another class, by a model that never saw the image


def judge_all(lifecycle: Lifecycle) -> dict[str, object]:
    """Score every sample that still has an image or a feature, with the final model.

    Returns the counts that the server is told, as fields of a Summary.
    """
    site, method = lifecycle.site, lifecycle.method
    if not site.classes:  # a later task brings some
        return {}
    ledger = site.ledger
    live = np.flatnonzero([bool(sample.file) for sample in lifecycle.state.samples])
    tested, count = np.empty(len(live), int), 0
    unseen = np.empty((len(live), site.classes), np.float32)
    for start in range(0, len(live), CHUNK):
        rows = live[start : start + CHUNK]
        probabilities = lifecycle.probabilities(rows)
        shown = ~np.isnan(probabilities[:, 0])
        if len(rows := rows[shown]):
            found = enter_verdicts(site, method, rows, probabilities[shown])
            some = np.flatnonzero(~np.isnan(found[:, 0]))
            places, count = slice(count, count + len(some)), count + len(some)
            tested[places], unseen[places] = rows[some], found[some]

    counts = _test(lifecycle, tested[:count], unseen[:count])
    live = live[~ledger.unlabelled[live]]
    habits = habits_of(site, method, live)
    return counts | {
        "doubts": _doubts(lifecycle),
        "habits": habits,
        "amiss": int(habits is not None),
    }


def enter_verdicts(
    site: Site, method: Method, rows: Array, probabilities: Array
) -> Array:
    """Judge these rows, given the final model's probabilities, (rows, classes).

    Returns those of a model that never saw them. The final one may have learned a wrong
    label, so it is not heard where that model is sure of another class.
    """
    ledger, unseen = site.ledger, method.out_of_sample(site, rows, probabilities)
    bare = ledger.unlabelled[rows]
    for part, call in ((bare, method.propose), (~bare, method.judge)):
        if len(some := rows[part]):
            found = call(site, some, probabilities[part])
            ledger.suggested[some], ledger.score[some] = found
    ledger.worth[rows] = method.worth(site, rows, probabilities)
    sure = (unseen.max(axis=1) >= SURE) & (unseen.argmax(axis=1) != ledger.given[rows])
    probabilities = np.where(sure[:, None], unseen, probabilities)
    rows, probabilities = rows[~bare], probabilities[~bare]
    unsure = ledger.score[rows] >= (method.worth_a_look or np.inf)
    ledger.rival[rows] = rivals(probabilities, ledger.given[rows], unsure)
    return unseen


def habits_of(site: Site, method: Method, rows: Array) -> Habits | None:
    """Find the site's labelling habits, from the verdicts on its undecided samples."""
    ledger = site.ledger
    judged = ~ledger.decided & ~ledger.unlabelled & np.isfinite(ledger.score)
    rows = rows[judged[rows]]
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


def _doubts(lifecycle: Lifecycle) -> Doubts:
    """Count the samples as the review does, each by the first kind that it is of."""
    ledger, data = lifecycle.ledger, lifecycle.data
    assert isinstance(data, OwnData)
    unnamed = data.unnamed(Clusters.among(lifecycle.site.stored))
    kinds = {
        "gone": np.array([not sample.file for sample in data.samples], bool),
        "decided": ledger.decided & ledger.trusted,
        "excluded": ledger.decided,
        "not scored": np.isnan(ledger.score) & ~ledger.unlabelled,
        "unnamed": np.isin(np.arange(len(ledger.given)), unnamed),
        "unlabelled": ledger.unlabelled,
        "set_aside": ledger.suggested == NO_CLASS,
        "changed": ledger.suggested != ledger.given,
        "look": ledger.rival != NO_CLASS,
        "spot_checks": ledger.asked,
    }
    counts = Counter(np.select([*kinds.values()], [*kinds], "ok").tolist())
    return Doubts(**{kind: counts[kind] for kind in Doubts.model_fields})


def _test(lifecycle: Lifecycle, rows: Array, unseen: Array) -> dict[str, object]:
    """Test the model, given these rows' out-of-sample probabilities."""
    site, state = lifecycle.site, lifecycle.state
    test = SiteTest(site, rows, unseen, luck_of(map(state.samples.__getitem__, rows)))
    state.forget_samples()  # to make room for the fit alone
    lifecycle.header.gain, site.ledger.asked[:] = None, False
    if not len(test.rows):
        return {}
    lifecycle.header.gain = test.gain(lifecycle.predict_alone(test.rows))
    if site.settings.data.test:  # the server has a test of its own
        return {}
    test.ask()
    return test.counts()
