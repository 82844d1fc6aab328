"""Joint optimisation, on cases worked by hand."""

from math import log

import numpy as np
import pytest
from scipy.special import logit

from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.one_task.jointopt import JointOpt, soft_labels
from tests.by_hand import MIRROR, HandSite, head, leaning
from tests.strategies.one_task.helpers import STILL, method, whole_batch


def test_jointopt_makes_a_label_the_mean_of_its_predictions_after_the_warm_up():
    values = STILL | {"train.rounds": 8, "jointopt.first-step": 0.5}
    site = HandSite(leaning(1, 1), [0, 0], MIRROR, values)
    site.ledger.decide(np.array([1]), np.array([0]))
    found = []
    for site.round, chance in enumerate([0.5, 0.9, 0.7]):
        site.received["weights"] = head(np.eye(2) * logit(chance))
        site.method(JointOpt).fit_labels(site)
        found.append(soft_labels(site)[:, 1])
    expected = np.array([[0, 0], [0.9, 0], [0.8, 0]])
    assert np.array(found) == pytest.approx(expected, abs=1e-3)
    assert site.ledger.label.tolist() == [1, 0]
    loss = site.method(JointOpt).loss(site)(whole_batch(site))
    assert loss.item() == pytest.approx(
        -(0.8 * log(0.7) + 1.2 * log(0.3)) / 2, abs=1e-3
    )


def test_jointopts_second_step_begins_with_new_labels_and_a_new_model():
    phases = method(JointOpt, {"train.rounds": 320}).phases()
    assert [one.rounds for one in phases] == [200, 1, 1, 120]
    server = Server({"weights": MIRROR}, 0, np.random.default_rng(0), "cpu")
    assert np.abs(phases[2].alone(server)["weights"]["head.weight"]).max() < 0.1
    phases[1].step(late := HandSite(leaning(log(3)), [0], MIRROR))
    assert soft_labels(late)[0] == pytest.approx([0.25, 0.75])
