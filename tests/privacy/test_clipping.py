"""One image moves a record by at most 1, whatever the server has sent."""

from dataclasses import replace

import numpy as np
import pytest

from fedrnc.strategies.fedrnc.sums.noisy_descent import Descent, census

CLASSES, FEATURES = 5, 8


def length(one, other):
    return np.sqrt(sum(np.square(one[key] - other[key]).sum() for key in one))


def samples(rng, count):
    labels = rng.integers(CLASSES, size=count)
    units = np.eye(FEATURES)[labels] + 0.3 * rng.normal(size=(count, FEATURES))
    return units / np.linalg.norm(units, axis=1, keepdims=True), labels


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(60))
def test_an_image_adds_at_most_one(seed):
    rng = np.random.default_rng(seed)
    units, labels = samples(rng, 20)
    sure = rng.random(20) < 0.3
    descent = Descent.begun(census(units, labels, CLASSES), 0, None)
    descent = replace(descent, head=rng.normal(size=descent.head.shape))
    for name, honest in vars(descent).items():
        if rng.random() < 0.3:
            odd = rng.choice([0, -3, 1e-30, 50, 1e30, 1e300, np.inf, np.nan])
            hostile = np.asarray(odd * rng.normal(size=honest.shape))
            descent = replace(descent, **{name: hostile})
    units[0] *= rng.choice([1, 100])

    def records(rows):
        gradient, _ = descent.gradient(units[rows], labels[rows], sure[rows])
        return census(units[rows], labels[rows], CLASSES), gradient

    for whole, less in zip(records(slice(None)), records(slice(1, None)), strict=True):
        assert length(whole, less) <= 1


def fitted(units, labels, earlier=None, steps=12):
    descent = Descent.begun(census(units, labels, CLASSES), 0, earlier)
    for _ in range(steps):
        total, _ = descent.gradient(units, labels, np.zeros(len(labels), bool))
        descent = descent.stepped(total, 0)
    return descent


def test_it_learns_the_classes_and_whether_labels_are_wrong():
    rng = np.random.default_rng(0)
    units, truth = samples(rng, 4000)
    labels = np.where(rng.random(4000) < 0.4, rng.integers(CLASSES, size=4000), truth)
    weight, bias = (descent := fitted(units, labels)).plain()
    assert ((units @ weight.T + bias).argmax(axis=1) == truth).mean() > 0.93
    assert fitted(units, truth).rate < 0.05 and 0.28 < descent.rate < 0.45


def test_a_later_task_begins_from_the_same_model():
    rng = np.random.default_rng(0)
    first, (units, labels) = fitted(*samples(rng, 200)), samples(rng, 200)
    later = fitted(units[labels < 2], labels[labels < 2], first, steps=0)
    assert not np.allclose(later.centre, first.centre, atol=0.1)
    for one, other in zip(first.plain(), later.plain(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9)
