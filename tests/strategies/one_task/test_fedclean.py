"""FedClean, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch

from fedrnc.learning import robust, training
from fedrnc.learning.models import fresh_model
from fedrnc.strategies.one_task.fedclean import FedClean
from tests.by_hand import MIRROR, HandSite, head, leaning, spy_on_fit


def test_co_teaching_crosses_the_low_losses():
    losses = [torch.tensor([1.0, 2, 8, 9]), torch.tensor([7.0, 5, 1, 2])]
    assert [loss.item() for loss in robust.crossed(losses, 0.5)] == [8.5, 6]


def test_jointopts_loss():
    logits, shares = torch.tensor([[0.75, 0.25]]).log(), torch.tensor([0.5, 0.5])
    entropy = 0.75 * log(4 / 3) + 0.25 * log(4)
    expected = log(4) + 1.2 * (log(2 / 3) + log(2)) / 2 + 0.8 * entropy
    loss = robust.joint_loss(logits, torch.tensor([[0.0, 1]]), shares)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("learner", ["co-teaching", "jointopt"])
def test_fedclean_admits_what_its_private_learner_agrees_with(learner):
    truth = np.repeat([0, 1], 20)
    given = np.where(np.arange(40) % 5 == 0, 1 - truth, truth)
    values = {
        "fedclean.learner": learner,
        "fedclean.lr": 0.5,
        "fedclean.forget-rate": 0.2,
    }
    site = HandSite(np.eye(2)[truth] * 2, given, head(-np.eye(2)), values)
    method, calls = site.method(FedClean), spy_on_fit(site)
    method.begin_task(site, np.arange(40))
    assert (site.stored["inferred"]["labels"] == truth).all()
    assert method.train(site).summary.samples == 32
    assert (calls[0][0], calls[0][2]) == (np.flatnonzero(given == truth).tolist(), 1)


def test_private_models_start_apart():
    site = HandSite([[1, 1]], [0], MIRROR)
    models = (fresh_model(site.architecture, 2, site.rng, "cpu") for _ in range(2))
    first, second = (training.logits(model, site.points) for model in models)
    assert (first != second).all()


def test_fedcleans_first_correction_takes_the_top_of_the_high_gains():
    site = HandSite(leaning(0.1, 0.2, 8, 8.1, 8.2, 8.3, -9, 9), [0] * 8, MIRROR)
    site.stored["inferred"] = {"labels": np.array([1] * 7 + [0])}
    site.ledger.doubt(np.arange(7))
    site.method(FedClean).correct_by_inferred_labels(site)
    assert site.ledger.clean.tolist() == [4, 5, 7]
    assert site.ledger.label[[4, 5, 7]].tolist() == [1, 1, 0]


@pytest.mark.parametrize(("confidence", "relabelled"), [(0.5, [4, 5]), (0.99, [5])])
def test_fedcleans_second_correction(confidence, relabelled):
    values = {"fedclean.confidence": confidence}
    site = HandSite(leaning(-5, -4, 4.1, 4.3, 4.5, 4.7, 9), [0] * 7, MIRROR, values)
    site.ledger.doubt(np.arange(7))
    site.ledger.decide(np.array([6]), np.array([-1]))
    site.method(FedClean).correct_by_global_labels(site)
    assert site.ledger.clean.tolist() == [0, 1, *relabelled]
    assert np.flatnonzero(site.ledger.label).tolist() == relabelled
