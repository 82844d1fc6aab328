"""The figures equal scikit-learn's, and their intervals cover as often as they say."""

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fedrnc.evaluate.scoring import Outputs, score
from fedrnc.maths import figures
from fedrnc.maths.answers import answers

NAN = np.nan


@st.composite
def sittings(draw):
    """With ties, classes that either side lacks, groups and unknown answers."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    images, classes = draw(st.integers(1, 80)), draw(st.integers(2, 5))
    labels = rng.integers(
        draw(st.integers(0, 1)), classes + draw(st.integers(0, 1)), images
    )
    logits = (
        rng.normal(size=(images, classes)) + 2 * np.eye(classes + 1, classes)[labels]
    )
    logits = draw(st.sampled_from([1, 30])) * logits.round(
        draw(st.sampled_from([0, 6]))
    )
    shares = scipy.special.softmax(logits, axis=1).astype("f4")
    strange = rng.random(images) < draw(st.sampled_from([0, 0.2]))
    said = answers(shares, np.full(classes, NAN), strange)
    return Outputs(labels, shares, said, strange, rng.integers(0, images, images))


def equals(figure, expected):
    if figure is None:
        return np.isnan(expected)
    return (
        0 <= figure.low <= figure.value <= figure.high <= 1
        and figure.value == approx(expected, abs=1e-9)
    )


def has_rates(found, ours, called):
    return (
        equals(found.sensitivity, metrics.recall_score(ours, called, zero_division=NAN))
        and equals(
            found.specificity, metrics.recall_score(~ours, ~called, zero_division=NAN)
        )
        and equals(
            found.precision, metrics.precision_score(ours, called, zero_division=NAN)
        )
    )


@given(sittings(), st.sampled_from([0.05, 0.5, 0.7, 0.95, 1]))
def test_each_class_has_scikit_learns_figures(test, wanted):
    found = score(test, [*"abcdef"], wanted)
    for index, one in enumerate(found.classes.values()):
        ours, scores = test.labels == index, test.probabilities[:, index]
        assert one.images == ours.sum() and has_rates(one, ours, test.answers == index)
        assert (one.threshold is None) == (not ours.any())
        if ours.all() or not ours.any():
            assert one.auc is None
            continue
        assert equals(one.auc, metrics.roc_auc_score(ours, scores))
        _, rates, cuts = metrics.roc_curve(ours, scores, drop_intermediate=False)
        called = scores >= cuts[np.argmax(rates >= wanted)]
        assert has_rates(one.threshold, ours, called)
        limits = np.where(
            np.arange(len(found.classes)) == index, one.threshold.value, NAN
        )
        said = answers(test.probabilities, limits, test.strange)
        assert ((said == index) == called).all()


@given(sittings())
def test_the_whole_has_scikit_learns_figures(test):
    found, names = score(test, [*"abcdef"], 0.9), np.array([*"abcdef", ""])
    table = metrics.confusion_matrix(
        names[test.labels], names[test.answers], labels=names
    )
    places = [*map([*names].index, found.confusion.labels)]
    columns = [*map([*names].index, found.confusion.answers)]
    assert found.confusion.counts == table[np.ix_(places, columns)].tolist()
    assert np.sum(found.confusion.counts) == found.images == len(test.labels)
    if not len((test := test[test.known]).labels):
        assert found.accuracy is found.balanced_accuracy is found.calibration is None
        return
    labels, shares, ours = test.labels, test.probabilities, found.calibration
    assert equals(found.accuracy, metrics.accuracy_score(labels, test.answers))
    balanced = metrics.balanced_accuracy_score(labels, test.answers)
    assert equals(found.balanced_accuracy, balanced)
    every = range(shares.shape[1])
    assert ours.log_loss == approx(
        metrics.log_loss(labels, shares, labels=every), abs=1e-4
    )
    each = (
        metrics.brier_score_loss(labels == c, shares[:, c], pos_label=1) for c in every
    )
    assert ours.brier == approx(sum(each), abs=1e-5)
    right, sure = shares.argmax(axis=1) == labels, shares.max(axis=1).astype(float)
    rates, means = calibration_curve(right, sure, pos_label=True, n_bins=10)
    assert [one.accuracy.value for one in ours.bins] == approx(rates)
    assert [one.confidence for one in ours.bins] == approx(means)
    sizes = [one.images for one in ours.bins]
    assert ours.error == approx(np.average(abs(rates - means), weights=sizes))


@pytest.mark.parametrize("hits", [0, 1, 13, 20])
def test_lone_images_get_wilsons_interval_and_copies_add_nothing(hits):
    mask, alone = np.arange(20) < hits, np.arange(20)
    wilson = scipy.stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert figures.share(mask, alone)[1:] == approx(tuple(wilson))
    assert figures.share(mask.repeat(5), alone.repeat(5))[1:] == approx(tuple(wilson))


@pytest.mark.parametrize(("groups", "shift"), [(10, 1), (60, 1), (60, 3)])
@pytest.mark.parametrize("kinship", [0, 0.7])
def test_intervals_cover_the_truth_when_groups_err_together(groups, shift, kinship):
    rng, covered = np.random.default_rng(0), []
    truths = scipy.special.ndtr([shift / 2, shift / 2**0.5])
    for _ in range(300):
        group = np.arange(groups).repeat(rng.integers(1, 12, groups))
        ours = group < 0.4 * groups
        scores = shift * ours + kinship**0.5 * rng.normal(size=groups)[group]
        scores += (1 - kinship) ** 0.5 * rng.normal(size=len(group))
        found = (
            figures.share(scores[ours] > shift / 2, group[ours]),
            figures.auc(scores, ours, group),
        )
        covered.append(
            [e.low <= t <= e.high for e, t in zip(found, truths, strict=True)]
        )
    assert (np.mean(covered, axis=0) >= 0.92).all()


def test_a_threshold_outranks_the_likeliest_class_and_the_unknown():
    shares = np.array([[0.6, 0.3, 0.1], [0.7, 0.1, 0.2], [0.1, 0.1, 0.8]])
    nobody, everybody = np.zeros(3, bool), np.ones(3, bool)
    assert [*answers(shares, np.array([NAN, 0.3, NAN]), everybody)] == [1, -1, -1]
    assert [*answers(shares, np.array([0.65, NAN, NAN]), nobody)] == [1, 0, 2]
    assert [*answers(shares, np.array([0.9, 0.2, 0.05]), nobody)] == [1, 2, 2]
    assert [*answers(shares, np.full(3, 0.75), nobody)] == [-1, -1, 2]
