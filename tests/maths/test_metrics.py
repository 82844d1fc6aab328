"""Accuracy, forgetting and the other measures of a run."""

import numpy as np
import pytest

from fedrnc.maths import metrics

NAN = np.nan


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
