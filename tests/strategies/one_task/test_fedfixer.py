"""FedFixer, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch

from fedrnc.strategies.one_task.fedfixer import FedFixer, Pair
from tests.by_hand import MIRROR, HandSite, leaning


def pair_at(round, points, labels, **ours):
    values = {f"fedfixer.{key}": value for key, value in ours.items()}
    site = HandSite(points, labels, MIRROR, values)
    site.round, labels = round, torch.tensor(labels)
    return (
        Pair(site, labels, site.method(FedFixer).options),
        torch.from_numpy(site.points),
        labels,
    )


@pytest.mark.parametrize(
    ("round", "beta", "selecting"), [(2, 0, False), (7, 1, False), (12, 2, True)]
)
def test_fedfixers_schedule(round, beta, selecting):
    pair, *_ = pair_at(round, [[0, 0]], [0])
    assert (pair.beta, pair.selecting, pair.train.lr) == (
        beta,
        selecting,
        1 / (1 + beta),
    )


def test_fedfixers_regulariser_rewards_the_mean_loss_over_all_labels():
    pair, inputs, labels = pair_at(12, leaning(log(3), 0, 0, 0), [0, 0, 0, 1])
    loss = pair.loss(pair.shared, inputs, labels, torch.tensor([1.0, 0, 0, 0]))
    assert loss.item() == pytest.approx(log(4) - 2 * (0.5 * log(4) + 0.5 * log(4 / 3)))


def test_each_of_fedfixers_models_learns_from_the_others_choice():
    pair, inputs, labels = pair_at(12, leaning(-1, 1), [0, 0], steps=1)
    pair.personal.head.weight.data.neg_()
    seen, loss = {}, pair.loss

    def spy(model, inputs, labels, picked):
        seen[model] = picked.tolist()
        return loss(model, inputs, labels, picked)

    pair.loss = spy
    pair.step(inputs, labels)
    assert (seen[pair.personal], seen[pair.shared]) == ([1, 0], [0, 1])


def test_fedfixers_step_on_a_bias():
    """With a point at zero, only the biases learn. The gradient starts at -1/2."""
    pair, inputs, labels = pair_at(0, [[0, 0]], [0], steps=2, pull=0.5)
    pair.step(inputs, labels)

    def error(bias):  # the other class's bias is its opposite
        return 1 - 1 / (1 + np.exp(-2 * bias))

    theta = 0.5 + error(0.5) - 0.5 * 0.5 - 0.001 * 0.5
    assert pair.personal.head.bias[0].item() == pytest.approx(theta)
    assert pair.shared.head.bias[0].item() == pytest.approx(
        theta / 2 + error(theta / 2)
    )


def test_fedfixer_counts_what_it_selected_and_changes_no_label():
    site = HandSite(leaning(-9, -9, 9), [0, 0, 0], MIRROR, {"train.lr": 1e-4})
    site.round = 12
    assert site.method(FedFixer).train(site).summary.samples == 2
    assert (site.ledger.noisy.tolist(), site.ledger.label.tolist()) == ([2], [0, 0, 0])
