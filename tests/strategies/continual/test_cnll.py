"""CNLL, on cases worked by hand."""

from math import log, log2

import numpy as np
import pytest
import torch
from pytest import approx

from fedrnc.learning import semi_supervised
from fedrnc.strategies.continual import cnll
from fedrnc.strategies.continual.s6 import S6
from tests.by_hand import HandSite, head

ZEROS = head([[0], [0]])


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_cnlls_score_is_the_jensen_shannon_divergence_in_bits():
    scores = cnll.jensen_shannon(np.array([[50, 0], [0, 0], [0, 50]]), np.zeros(3, int))
    even = (log2(4 / 3) + log2(2 / 3) / 2 + 1 / 2) / 2  # the middle is (3/4, 1/4)
    assert scores == approx([0, even, 1], abs=1e-9)


@pytest.mark.parametrize("kind", [cnll.CNLL, S6])
def test_a_warmed_up_model_sets_aside_the_labels_that_it_cannot_fit(kind):
    site = HandSite([[1]] * 5 + [[-1]] * 5, [0, 0, 0, 0, 1, 1, 1, 1, 1, 0], ZEROS)
    site.method(kind).begin_task(site, np.arange(10))
    assert site.ledger.noisy.tolist() == [4, 9]


def test_cnll_refines_a_trusted_label_guesses_another_and_mixes_them():
    """The model says 3/4 for both. The first target is then 7/8 before sharpening."""
    site = HandSite([[1], [1]], [0, 1], head([[log(3)], [0]]))
    loss = semi_supervised.mix_match(
        site.batch(),
        trust=tensor([0.5, 0]),
        shares=tensor([0.5, 0.5]),
        temperature=0.5,
        blend=0.75,
        unlabelled_weight=3,
    )
    refined, guessed = 49 / 50, 9 / 10
    first, second = 0.75 * refined + 0.25 * guessed, 0.25 * refined + 0.75 * guessed
    labelled = first * log(4 / 3) + (1 - first) * log(4)
    prior = (log(2 / 3) + log(2)) / 2
    assert loss.item() == approx(labelled + 3 * (second - 0.75) ** 2 + prior)
