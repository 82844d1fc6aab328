import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.maths import metrics
from fedrnc.maths.exemplars import balanced_choice
from fedrnc.maths.mixture import looks_clean

NAN = np.nan


def test_the_mixture_splits_two_groups_of_losses():
    losses = np.array([0.1, 2.0, 0.2, 2.4, 0.15, 3.0, 0.3])
    assert looks_clean(losses).tolist() == [True, False, True, False, True, False, True]


@pytest.mark.parametrize("losses", [[], [0.7], [0.7] * 50])
def test_losses_that_cannot_be_split_are_all_clean(losses, caplog):
    assert looks_clean(np.array(losses)).tolist() == [True] * len(losses)
    assert "cannot be split" in caplog.text


@pytest.mark.parametrize(
    ("losses", "clean"),
    [
        ([0, 9999], [True, False]),
        ([0.1, NAN, 0.1, 5, np.inf], [True, False, True, False, False]),
        ([NAN, NAN], [False, False]),
    ],
)
def test_extreme_losses(losses, clean):
    assert looks_clean(np.array(losses, np.float32)).tolist() == clean


@given(st.lists(st.floats(0, 30), min_size=2, max_size=60))
def test_clean_losses_are_always_the_lower_ones(values):
    losses = np.array(values)
    clean = looks_clean(losses)
    assert clean.any()
    assert losses[clean].max() <= losses[~clean].min(initial=np.inf)


@pytest.mark.parametrize(
    ("counts", "size", "kept"),
    [
        ([0, 1, 3, 50], 20, [0, 1, 3, 16]),
        ([0, 1, 3], 20, [0, 1, 3]),
        ([4] * 10, 5, [0] * 5 + [1] * 5),
        ([4, 4], 0, [0, 0]),
        ([], 5, []),
    ],
)
def test_unused_quota_goes_to_other_classes(counts, size, kept):
    labels = np.repeat(np.arange(len(counts)), counts)
    rows = balanced_choice(labels, size, np.random.default_rng(0))
    assert len(set(rows)) == len(rows)
    assert sorted(np.bincount(labels[rows], minlength=len(counts))) == kept


@given(st.lists(st.integers(0, 5), max_size=80), st.integers(0, 40))
def test_no_class_is_cut_while_another_has_two_more(values, size):
    labels = np.array(values, int)
    rows = balanced_choice(labels, size, np.random.default_rng(0))
    kept, owned = (np.bincount(x, minlength=6) for x in (labels[rows], labels))
    assert len(set(rows)) == min(size, len(labels))
    assert (kept[kept < owned] >= kept.max() - 1).all()


def test_continual_measures():
    history = np.array([[80, 60, NAN, NAN], [90, 40, 70, NAN], [50, 50, 60, 100]])
    assert metrics.forgetting(history) == pytest.approx((40 + 10 + 10) / 3)
    assert metrics.plasticity(history) == pytest.approx((70 + 70 + 100) / 3)
    assert metrics.stability(history) == pytest.approx((65 + 160 / 3) / 2)


def test_one_task_has_no_forgetting_or_stability():
    history = np.array([[80.0, 60]])
    assert metrics.forgetting(history) is metrics.stability(history) is None


def test_accuracy_is_balanced_over_the_classes_with_test_images():
    accuracy = metrics.class_accuracy(
        np.zeros(4, int), np.array([0, 0, 0, 1]), classes=3
    )
    assert metrics.mean(accuracy) == 50
