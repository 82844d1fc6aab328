"""Which samples a buffer keeps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.maths.exemplars import balanced_choice, first_of_each, herding
from tests.by_hand import on_circle


def test_herding_balances_its_picks_around_the_mean():
    """The mean lies at about 2 degrees. After 5, -20 helps more than the nearer 15."""
    points = on_circle(15, 5, -20, 60, -50) * [[1], [9], [1], [1], [1]]
    assert herding(points, 3).tolist() == [1, 2, 0]
    assert sorted(herding(points, 99)) == [0, 1, 2, 3, 4]


def test_each_class_gives_its_first_rows_and_unused_quota_moves_on():
    assert first_of_each(np.array([7, 7, 7, 7, 3, 5, 5]), 6).tolist() == [
        0,
        1,
        2,
        4,
        5,
        6,
    ]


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
