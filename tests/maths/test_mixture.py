"""The mixture that tells low losses from high ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.maths.mixture import (
    chance_of_clean,
    fit_mixture,
    high_group,
    is_low,
    looks_clean,
)


def test_a_mixture_keeps_its_scale_and_its_lower_component_first():
    values = np.array([9.0, 11, 9, 11, 9, 11, 0.9, 1.1])
    backwards = {"mixture": np.array([[10.0, 0], [1, 1], [0.5, 0.5]])}
    found = fit_mixture(values, start=backwards)
    expected = [[1, 10], [0.01, 1], [0.25, 0.75]]
    assert found["mixture"] == pytest.approx(np.array(expected), abs=1e-3)
    assert is_low(found, np.array([-50, 1.2, 5, 50])).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "start", [[[5.0, 5], [1, 1], [0.5, 0.5]], [[-99.0, 5], [1, 1], [0.5, 0.5]]]
)
def test_a_mixture_recovers_from_a_collapsed_start(start):
    found = fit_mixture(np.array([0.9, 1.1, 9, 11]), {"mixture": np.array(start)})
    assert found["mixture"][0] == pytest.approx([1, 10])


def test_the_chance_of_being_clean_falls_with_the_loss():
    losses = np.array([0, 1, 2, 3, 4, 6, 7, 8, 9, 10, np.inf])
    chances = chance_of_clean(losses)
    assert chances[[0, 9, 10]].tolist() == [1, 0, 0]
    assert 0.5 < chances[4] < 1 and chances[4] + chances[5] == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize("points", [[[1.0, 2]], [[1.0, 2]] * 3])
def test_sites_that_do_not_differ_have_no_high_group(points):
    assert not high_group(np.array(points)).any()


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
