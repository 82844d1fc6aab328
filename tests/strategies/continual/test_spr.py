"""SPR, on cases worked by hand."""

from math import e, log, sqrt

import numpy as np
import torch
from pytest import approx

from fedrnc.learning import contrastive
from fedrnc.strategies.continual import cnll
from fedrnc.strategies.continual.spr import centrality
from fedrnc.strategies.continual.spr.method import SPR
from tests.by_hand import HandSite, head

ZEROS = head([[0], [0]])


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_the_contrastive_loss_picks_a_views_partner_among_the_others():
    """Centred, the two samples are opposite: a partner has 2, and the two others -2."""
    views = tensor([[3, 1], [1, 1]])
    loss = contrastive.contrast(views, views, temperature=0.5)
    assert loss.item() == approx(log(1 + 2 * e**-4), rel=1e-4)


def test_a_stars_hub_is_the_most_central():
    star = np.zeros((5, 5), bool)
    star[0, 1:] = star[1:, 0] = True
    assert centrality.centrality(star) == approx(np.array([2, 1, 1, 1, 1]) / sqrt(8))


def test_spr_admits_the_samples_that_resemble_most_under_their_label():
    """Cosines are 1 or -1, so each graph is a group of four and a lone sample."""
    points = [[1]] * 4 + [[-1]] + [[-1]] * 4 + [[1]]
    site = HandSite(points, [0] * 5 + [1] * 5, ZEROS)
    site.method(SPR).begin_task(site, np.arange(10))
    assert site.ledger.noisy.tolist() == [4, 9]
    assert site.stored["purity"]["by_row"] == approx([1, 1, 1, 1, 0] * 2, abs=1e-6)


def test_the_largest_class_loses_its_least_pure_sample_unless_a_person_chose_it():
    site = HandSite([[0]] * 6, [0, 0, 0, 1, 1, 1], ZEROS, {"cnll.noisy-share": 0.25})
    site.stored["purity"] = {"by_row": np.float32([0.7, 0.6, 0.9, 0.1, 0, 0])}
    site.ledger.doubt(np.array([4]))
    site.ledger.decide(np.array([5]), np.array([-1]))
    assert sorted(site.method(SPR).remember(site, 3)) == [0, 2, 3]
    assert sorted(site.method(cnll.CNLL).remember(site, 4)) == [0, 2, 3, 4]
    site.ledger.decide(np.array([1]), np.array([0]))
    assert sorted(site.method(SPR).remember(site, 3)) == [1, 2, 3]
