"""Mixup and its prior term, on cases worked by hand."""

from math import log

import pytest
import torch

from fedrnc.learning.augment import mixed
from fedrnc.learning.losses import imbalance


def test_mixup_blends_inputs_and_labels_alike():
    inputs, targets = mixed(torch.tensor([[0], [8]]), torch.tensor([0, 1]), 2, 0.75)
    assert inputs.tolist() == [[2], [6]]
    assert targets.tolist() == [[0.75, 0.25], [0.25, 0.75]]


def test_the_prior_term_is_about_the_batchs_mean_prediction():
    logits = torch.tensor([[0.9, 0.1], [0.7, 0.3]]).log()
    assert imbalance(logits).item() == pytest.approx((log(5 / 8) + log(5 / 2)) / 2)
    assert imbalance(logits, torch.tensor([1.0, 0])).item() == pytest.approx(-log(0.8))
