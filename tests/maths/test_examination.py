"""The accuracy that a site estimates from wrong labels, beside the one that it has."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from fedrnc.maths import intervals
from fedrnc.maths.examination import Examination
from fedrnc.maths.spot_check import SpotCheck

COUNT, CLASSES = 1200, 4


def examined(spoil, seed=0, apart=2.8):
    """A calibrated model on Gaussian classes, of which it gets about 93% right."""
    rng, truth = np.random.default_rng(seed), np.arange(COUNT) % CLASSES
    points = apart * np.eye(CLASSES)[truth] + rng.normal(size=(COUNT, CLASSES))
    probabilities, none = softmax(apart * points, axis=1), np.zeros(COUNT, bool)
    given = spoil(truth, probabilities, rng)
    rest = np.arange(COUNT), none, rng.random(COUNT), np.full(COUNT, np.nan)
    return Examination(probabilities, given, none, given, *rest), truth


def decided(exam, truth, rows):
    mask = np.isin(np.arange(COUNT), rows)
    labels = np.where(mask, truth, exam.given)
    return replace(exam, decided=mask, labels=labels, earlier_appeal=exam.check.appeal)


def estimate(exam):
    return intervals.accuracy(exam.tally(exam.predicted))


def true_accuracy(exam, truth):
    return 100 * np.mean(exam.predicted == truth)


def clean(truth, probabilities, rng):
    return truth


def at_random(truth, probabilities, rng, rate=0.2):
    other = (truth + rng.integers(1, CLASSES, COUNT)) % CLASSES
    return np.where(rng.random(COUNT) < rate, other, truth)


def lookalikes(truth, probabilities, rng):
    return np.where(rng.random(COUNT) < 0.2, truth ^ 1, truth)


def misfiled(truth, probabilities, rng):
    return np.where(truth == 0, 1, truth)


def like_people(truth, probabilities, rng):
    """Hard images get the model's second choice, so the easy ones show too few."""
    hard = probabilities.max(axis=1) < 0.97
    return np.where(hard, probabilities.argsort()[:, -2], at_random(truth, 0, rng, 0.1))


@pytest.mark.parametrize("spoil", [clean, at_random, lookalikes, misfiled])
def test_the_estimate_is_near_the_truth_whatever_the_labels_say(spoil):
    exam, truth = examined(spoil)
    found = estimate(exam)
    assert found.value == pytest.approx(true_accuracy(exam, truth), abs=2.5)
    assert found.low < true_accuracy(exam, truth) < found.high < found.low + 10
    assert exam.noise.rate == pytest.approx(np.mean(exam.given != truth), abs=0.03)


@pytest.mark.parametrize("spoil", [at_random, lookalikes])
def test_wrong_labels_between_distinct_classes_do_not_pass_for_misses(spoil):
    exam, _ = examined(spoil, apart=25)
    unsure = softmax(np.log(exam.probabilities + 1e-300) / 200, axis=1)
    assert estimate(replace(exam, probabilities=unsure)).value > 98


def test_the_interval_allows_that_a_weak_model_blames_clean_labels():
    exam, truth = examined(clean, apart=1.2)
    assert true_accuracy(exam, truth) < 65
    assert estimate(exam).low < true_accuracy(exam, truth)
    assert exam.noise.bounds[0] == 0 and exam.noise.rate < 0.03


def test_a_spot_check_is_asked_for_only_where_it_narrows_the_interval():
    assert len(examined(clean)[0].wanted(200)) == 0
    exam, truth = examined(at_random)
    assert len(exam.wanted(9)) == 0
    checked = decided(exam, truth, rows := exam.wanted(200))
    assert len(rows) == checked.checked.sum() >= 50
    assert len(checked.wanted(200)) == 0
    before, after = 0, 0
    for exam, truth in (examined(at_random, seed) for seed in range(3)):
        before += exam.tally(exam.predicted)
        after += decided(exam, truth, exam.wanted(200)).tally(exam.predicted)
    assert np.ptp(intervals.accuracy(after)) < 0.9 * np.ptp(intervals.accuracy(before))


def test_a_spot_check_corrects_what_the_assumption_gets_wrong():
    errors = []
    for seed in range(6):
        exam, truth = examined(like_people, seed)
        both = exam, decided(exam, truth, exam.check.queue[:200])
        errors.append([estimate(e).value - true_accuracy(exam, truth) for e in both])
    before, after = np.mean(errors, axis=0)
    assert before < -8 and abs(after) < 3


def test_decisions_on_labels_that_a_person_chose_are_no_sample():
    exam, truth = examined(at_random)
    chosen = decided(exam, truth, np.flatnonzero(exam.given != truth)[:150])
    assert not chosen.checked.any()
    assert estimate(chosen).value == pytest.approx(estimate(exam).value, abs=1.5)


def test_with_every_label_decided_no_doubt_is_left():
    exam, truth = examined(at_random)
    found = estimate(decided(exam, truth, np.arange(COUNT)))
    assert found.value == pytest.approx(true := true_accuracy(exam, truth))
    assert found[1:] == pytest.approx(intervals.wilson(true / 100, COUNT), abs=0.01)


def test_random_labels_tell_nothing_until_some_are_checked():
    exam, truth = examined(lambda *args: at_random(*args, rate=0.75))
    assert exam.weight == 0
    checked = decided(exam, truth, exam.wanted(200))
    assert checked.weight == 50 / COUNT
    assert estimate(checked).low < true_accuracy(exam, truth) < estimate(checked).high


def test_a_model_that_repeats_a_sites_wrong_labels_is_found_to_be_the_worse():
    exam, truth = examined(misfiled)
    rival = np.where(exam.predicted == 0, 1, exam.predicted)
    assert np.mean(rival == exam.given) > np.mean(exam.predicted == exam.given) + 0.15
    lead = intervals.difference(exam.lead(exam.predicted, rival))
    true = true_accuracy(exam, truth) - 100 * np.mean(rival == truth)
    assert 0 < lead.low < true < lead.high


def test_the_start_of_the_queue_gives_an_unbiased_total():
    rng = np.random.default_rng(0)
    appeal, values = rng.uniform(0.1, 3, 100), rng.random(100)
    totals = []
    for check in (SpotCheck(rng.random(100), appeal) for _ in range(1000)):
        totals.append((values / check.chances(20))[check.queue[:20]].sum())
    assert np.mean(totals) == pytest.approx(values.sum(), rel=0.03)


@pytest.mark.parametrize(
    ("decisions", "done"),
    [(range(9), 0), (range(30), 30), ([*range(3), *range(4, 30), 70], 30)],
)
def test_a_check_counts_as_far_as_it_is_nearly_whole(decisions, done):
    check = SpotCheck(np.arange(100.0), np.ones(100))
    assert check.done(np.isin(np.arange(100), decisions)) == done


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2, 12])
@pytest.mark.parametrize("classes", [1, 2, 30])
@pytest.mark.parametrize("sharpness", [0, 1, 1000])
def test_the_smallest_and_surest_tests_give_finite_counts(count, classes, sharpness):
    rng, none = np.random.default_rng(0), np.zeros(count, bool)
    probabilities = softmax(sharpness * rng.normal(size=(count, classes)), axis=1)
    for given in (probabilities.argmax(axis=1), rng.integers(classes, size=count)):
        for done in (none, ~none):
            rest = (
                np.zeros(count, int),
                ~none,
                rng.random(count),
                np.full(count, np.nan),
            )
            exam = Examination(probabilities, given, done, given, *rest)
            tallies = exam.tally(exam.predicted), exam.tally(np.full(count, -1))
            assert np.isfinite([*tallies, exam.lead(exam.predicted, given)]).all()
            assert tallies[0][:, intervals.IMAGES].sum() == pytest.approx(count)
            assert (exam.check.appeal > 0).all() and len(exam.wanted(50)) <= count
