"""`fedrnc-sums` tests its model on the images that it trained on, out of sample."""

import numpy as np
import pytest
from real.conditions import Case
from real.federation import federate

SUMS = {"method": "fedrnc-sums", "fedrnc.min-samples": 3}


def test_a_model_that_only_memorises_bursts_scores_as_chance_does():
    rng = np.random.default_rng(0)
    scenes = np.arange(100).repeat(3)
    inputs = rng.normal(size=(100, 200))[scenes] + 0.01 * rng.normal(size=(300, 200))
    inputs, labels = inputs.astype("f4"), scenes // 2 % 2
    case = Case(inputs, labels, labels, scenes % 2, inputs, labels)
    outcome = federate(case, SUMS | {"fedrnc-sums.mend": False})
    assert outcome.accuracy > 80  # on its own training images
    assert outcome.unseen.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert 0.35 < np.mean(outcome.unseen.argmax(axis=1) == labels) < 0.65
