"""RoFL, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch
from scipy.special import expit

from fedrnc.strategies.one_task.rofl import centroids
from fedrnc.strategies.one_task.rofl.method import Guide, RoFL
from tests.by_hand import MIRROR, HandSite, updated
from tests.strategies.one_task.helpers import STILL, phase, reply, whole_batch


def test_a_centroid_moves_by_its_squared_cosine_to_the_batch():
    old = torch.tensor([[5.0, 0], [0, 1]])
    new = centroids.moved(old, torch.tensor([[2.0, 4], [4, 4]]), torch.tensor([0, 0]))
    assert new.numpy() == pytest.approx(np.array([[5 - 2 * 0.36, 4 * 0.36], [0, 1]]))


@pytest.mark.parametrize(("round", "second"), [(5, 0), (9, 1)])
def test_rofl_trusts_a_small_loss_that_its_centroid_confirms(round, second):
    """The first is trusted, the second is nearer class 1, and the third dropped."""
    values = {"train.rounds": 10, "rofl.warm-up": 0.8, "rofl.forget-rate": 0.3}
    site = HandSite([[3, 0], [0, 1], [0, 5]], [0, 0, 0], MIRROR, values)
    site.round = round
    guide = Guide(site.method(RoFL), site, np.arange(3), np.eye(2, dtype="f4"))
    loss = guide.loss(whole_batch(site))
    sure = expit([3, 1])
    entropy = -(sure * np.log(sure) + (1 - sure) * np.log(1 - sure)).mean()
    fit = -log(sure[0] * (sure[1] if second else 1 - sure[1])) / 2
    pull = min((round + 1) / 8, 1) * (2**2 / 2) / 2
    assert loss.item() == pytest.approx(fit + pull + 0.8 * entropy)
    assert guide.used.tolist() == [0, second, -1]


def test_rofl_averages_centroids_by_their_cosine_to_the_last():
    shared = {"means": np.float32([[1, 0], [0, 0]])}
    site = HandSite([[3, 4]], [0], MIRROR, STILL)
    site.received["centroids"] = shared
    first = site.method(RoFL).train(site)
    own = np.array([1 + 2 * 0.36, 4 * 0.36])
    cosine = own[0] / np.linalg.norm(own)
    assert first.records["centroids"]["cosines"] == pytest.approx([cosine, 0])
    other = {"means": np.float32([[2, 0], [0, 7]]), "cosines": np.float32([1, 1])}
    replies = [first, reply("b", 0, centroids=other)]
    new = updated(phase(RoFL, "train"), site.received, replies)["centroids"]["means"]
    assert new == pytest.approx(
        np.array([(cosine * own + [2, 0]) / (cosine + 1), [0, 7]])
    )


def test_rofl_sends_no_centroid_of_a_few_own_images():
    site = HandSite([[1, 0]] * 5 + [[0, 1]], [0] * 5 + [1], MIRROR, private=True)
    sent = site.method(RoFL).train(site).records["centroids"]
    assert sent["means"].tolist() == [[1, 0], [0, 0]]
    assert sent["cosines"].tolist() == [1, 0]
