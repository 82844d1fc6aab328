"""Eq. 4-9, on cases worked by hand."""

import numpy as np
import pytest

from fedrnc.maths import prototypes as eq

NO = eq.UNCHANGED


def on_a_line(samples, prototypes, present=None):
    present = np.ones(len(prototypes), bool) if present is None else np.array(present)
    return eq.distances(np.c_[samples], np.c_[prototypes], present)


def test_eq4_is_the_mean_of_each_class():
    features = np.array([[0.0, 0], [2, 4], [5, 5]])
    means, present = eq.local_prototypes(features, np.array([0, 0, 2]), classes=3)
    assert means.tolist() == [[1, 2], [0, 0], [5, 5]]
    assert present.tolist() == [True, False, True]


def test_eq5_counts_sites_and_not_samples():
    large = eq.local_prototypes(np.zeros((99, 1)), np.zeros(99, int), classes=3)
    small = eq.local_prototypes(np.array([[4.0], [7.0]]), np.array([0, 1]), classes=3)
    means, present = eq.global_prototypes(
        large[0] + small[0], 1.0 * large[1] + small[1]
    )
    # Class 1 is missing at one site and has one image; class 2 is missing at both.
    assert means.tolist() == [[2], [7], [0]]
    assert present.tolist() == [True, True, False]


def test_eq6_is_euclidean():
    prototypes = np.array([[0.0, 0], [3, 4], [3, 4]])
    distance = eq.distances(np.array([[3.0, 4]]), prototypes, np.array([1, 1, 0], bool))
    assert distance.tolist() == [[5, 0, np.inf]]


def test_eq7_is_the_share_nearest_to_each_prototype():
    distance = on_a_line([0, 1, 2, 19], [0, 10, 20])
    assert eq.label_similarity(distance).tolist() == [0.75, 0, 0.25]


def test_eq8_is_a_geometric_mean_with_the_tasks_labels_masked():
    similarities = np.array([[0.5, 0.1, 0.1, 0.3], [0.2, 0.4, 0.4, 0.0]])
    score = eq.task_similarity(similarities, np.array([0, 1]))
    assert score == pytest.approx([0, 0, 0.2, 0])  # sqrt(0.1 * 0.4) and sqrt(0.3 * 0)


def test_eq9_takes_the_floor_of_the_score_times_each_labels_count():
    # Class 2, at 20, draws 1 of label 0's 8 samples and 2 of label 1's 4. The score is
    # sqrt(1/8 * 1/2) = 1/4, so label 0 gives up its nearest 2 and label 1 its nearest.
    samples = [0, 0, 0, 1, 1, 2, 4, 19, 10, 11, 18, 21]
    labels = np.repeat([0, 1], [8, 4])
    targets = eq.relabel(on_a_line(samples, [0, 10, 20]), labels, np.array([0, 1]))
    assert targets.tolist() == [NO] * 6 + [2, 2] + [NO, NO, NO, 2]


@pytest.mark.parametrize(("strong", "weak"), [(2, 3), (3, 2)])
def test_a_sample_claimed_twice_goes_to_the_higher_score(strong, weak):
    # The strong class has 3/4 of label 0 and 1/3 of label 1: score 1/2, so it takes 2
    # of label 0. The weak one has 1/4 and 1/3: score 0.29, so 1. Both want sample 0.
    distance = np.full((7, 4), 9.0)
    distance[:, strong] = [2, 3, 4, 5, 1, 9, 9]
    distance[:, weak] = [1, 8, 8, 8, 9, 1, 9]
    distance[6, 1] = 0
    targets = eq.relabel(distance, np.repeat([0, 1], [4, 3]), np.array([0, 1]))
    assert targets.tolist() == [strong, strong, NO, NO, strong, NO, NO]


def test_exactly_the_three_planted_labels_change():
    samples = [*np.linspace(-1, 1, 7), 19, 20, 21]
    targets = eq.relabel(on_a_line(samples, [0, 20]), np.zeros(10, int), np.array([0]))
    assert targets.tolist() == [NO] * 7 + [1] * 3


def test_a_label_without_samples_is_skipped_in_the_mean():
    distance = on_a_line([0, 20], [0, 10, 20])
    assert eq.relabel(distance, np.zeros(2, int), np.array([0, 1])).tolist() == [NO, 2]


@pytest.mark.parametrize("present", [[True, False], [False, False]])
def test_nothing_goes_to_a_class_without_a_prototype(present):
    distance = on_a_line([0, 0, 0], [20, 0], present)
    assert eq.relabel(distance, np.zeros(3, int), np.array([0])).tolist() == [NO] * 3


def test_without_task_similarity_a_class_under_one_label_is_found():
    """Class 2 lies under label 0 alone, so Eq. 8 gives it zero."""
    places, labels = np.c_[[0.0, 0, 0, 20, 10, 10]], np.array([0, 0, 0, 0, 1, 1])
    distance = np.abs(places - [0, 10, 20])
    arguments = distance, labels, np.array([0, 1])
    assert eq.relabel(*arguments).tolist() == [-1] * 6
    alone = eq.relabel(*arguments, by_task=False)
    assert alone.tolist() == [-1, -1, -1, 2, -1, -1]
