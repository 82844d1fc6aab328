"""`fedrnc-sums` tests its model on the images that it trained on, out of sample."""

import numpy as np
import pytest
from real.conditions import Case
from real.federation import federate

from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.site.client.judging import enter_verdicts
from fedrnc.strategies.fedrnc.sums import FedRNCSums
from tests.clouds import clouds, fit, sums_site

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


def test_a_label_that_the_model_has_learned_is_still_worth_a_look():
    truth = np.arange(90) % 3
    given = np.where(np.arange(90) == 0, 1, truth)
    site = sums_site(clouds(truth, spread=0.3), given, 3, {"privacy.blur": False})
    fit([site])
    site.stored["fit"]["verdicts"][0], site.stored["fit"]["scores"][0] = 1, 0
    learned = np.eye(3)[given] * 0.97 + 0.01
    enter_verdicts(site, site.method(FedRNCSums), np.arange(90), learned)
    assert site.ledger.rival.tolist() == [0] + [NO_CLASS] * 89
