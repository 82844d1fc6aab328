"""What `fedrnc-sums` learns from unlabelled samples, and what it makes of decisions."""

from dataclasses import replace

import numpy as np
import pytest
from real.conditions import Case
from real.federation import federate

from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums import proposals
from tests.clouds import clouds, fit, sums_site

SUMS = {"method": "fedrnc-sums", "fedrnc.min-samples": 3, "fedrnc-sums.discover": False}
WITHOUT = SUMS | {"fedrnc-sums.proposals": False}
CLASSES = 4


def case_of(labelled, unlabelled=0, spread=1.6):
    truth, test = np.arange(labelled + unlabelled) % CLASSES, np.arange(4000) % CLASSES
    given = np.where(np.arange(len(truth)) < labelled, truth, NO_CLASS)
    site = np.arange(len(truth)) // CLASSES % 3
    inputs, tested = clouds(truth, 0, spread), clouds(test, 7, spread)
    return Case(inputs, truth, given, site, tested, test)


def heard(case, values, phase, record):
    """The outcome, and the first site's first reply in a phase."""
    replies = {}
    outcome = federate(case, values, lambda name, _, r: replies.setdefault(name, r[0]))
    return outcome, replies[phase].records[record]["sums"]


def head(outcome):
    return outcome.records["classifier"]["head.weight"]


def test_they_help_and_have_no_say_in_any_verdict_or_proposal():
    case = case_of(200, 1200)
    ours, without = federate(case, SUMS), federate(case, WITHOUT)
    assert ours.accuracy > without.accuracy + 0.5
    assert (ours.score == without.score).all()
    assert (head(without) == head(federate(case.only(np.arange(200)), SUMS))).all()


def test_those_of_one_class_do_not_split_it():
    case = case_of(200, 1200)
    case = case.only(np.flatnonzero((case.given >= 0) | (case.truth == 0)))
    assert (head(federate(case, SUMS)) == head(federate(case, WITHOUT))).all()


def test_images_of_another_kind_get_no_proposal_and_change_nothing():
    case = case_of(240, 600, spread=0.5)
    case.inputs[240:] = clouds(np.arange(600) % 3 + 10, spread=0.5)
    ours = federate(case, SUMS)
    assert (head(ours) == head(federate(case, WITHOUT))).all()
    assert np.mean(ours.suggested[240:] == NO_CLASS) > 0.9


@pytest.mark.parametrize("each", [2, 3])
def test_their_sums_keep_the_minimum_and_are_blurred(each):
    case = case_of(240, 3 * CLASSES * each, spread=0.3)  # so none is in doubt
    exact, blurred = (
        heard(case, SUMS | {"privacy.blur": blur}, "targets", "proposed")[1]
        for blur in (False, True)
    )
    if each < 3:
        assert not (exact.any() or blurred.any())
    else:
        usual = np.linalg.norm(case.inputs[::CLASSES].std(axis=0))
        assert np.linalg.norm(blurred - exact, axis=1).mean() > usual
        assert not blurred[:, -1].any()


def test_a_confirmed_label_gets_new_blur():
    case = case_of(240)
    decided = replace(case, decided=np.arange(240) == 0)
    sums = [heard(one, SUMS, "moments", "labelled")[1] for one in (case, decided)]
    assert np.abs(sums[0] - sums[1]).sum(axis=0)[:, :-1].min() > 0


@pytest.fixture(scope="module")
def noisy():
    case, rng = case_of(900), np.random.default_rng(0)
    other = (case.truth + rng.integers(1, CLASSES, 900)) % CLASSES
    case = replace(case, given=np.where(rng.random(900) < 0.3, other, case.truth))
    return case, federate(case, SUMS)


def test_deciding_the_most_suspect_does_not_clear_the_other_labels(noisy):
    case, first = noisy
    decided = first.score > 0.9
    after = federate(replace(case, decided=decided), SUMS)
    assert decided.sum() > 100
    wrong = case.wrong[~decided].sum()
    assert after.score[~decided].sum() == pytest.approx(wrong, rel=0.25)


def test_a_decision_is_worth_most_where_the_fit_is_torn(noisy):
    for ledger in (site.ledger for site in noisy[1].sites):
        torn, sure = abs(ledger.score - 0.5) < 0.1, abs(ledger.score - 0.5) > 0.45
        assert ledger.worth[torn].min() > np.quantile(ledger.worth[sure], 0.9)


def test_a_higher_limit_on_exchanges_gives_the_nudge_no_new_noise():
    labels, nudges = np.arange(120) % 3, []
    for exchanges in (60, 61):
        given = np.where(np.arange(120) < 60, labels, -1)
        values = {"fedrnc-sums.exchanges": exchanges}
        fit([site := sums_site(clouds(labels), given, 3, values)])
        nudges.append(proposals.nudge(site, wanted=True)[0]["sums"])
    assert nudges[0].any() and np.array_equal(*nudges)
