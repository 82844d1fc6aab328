"""PODNet, on cases worked by hand."""

from math import e, log, sqrt

import numpy as np
import pytest
import torch
from pytest import approx

from fedrnc.learning import models
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.catalogue import first_weights
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.continual.podnet import method as podnet
from fedrnc.strategies.continual.podnet import pod
from tests.by_hand import HandSite, head, on_circle


def rng():
    return np.random.default_rng(0)


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_podnet_merges_a_classs_proxies_and_wants_a_margin():
    """Class 0's cosines are 1 and 0, class 1's are 0, and class 2 has no proxy yet."""
    proxies = [[[3, 0], [0, 1]], [[0, 1], [0, -1]], [[0, 0], [0, 0]]]
    weights = {"head.proxies": np.float32(proxies), "head.bias": np.zeros(3, "f4")}
    site = HandSite([[2, 0]], [0], head(np.zeros((3, 2))))
    batch, merged = site.batch(site.model(weights)), e / (e + 1)
    assert batch.logits[0].tolist() == approx([8 * merged, 0, -8])
    assert pod.nca(batch, 0.6) == 0
    loss = pod.nca(batch, 1)
    assert loss.item() == approx(log(1 + e**-8) - 8 * (merged - 1))
    loss.backward()
    assert not batch.model.head.proxies.grad[2].any()


def test_podnet_compares_maps_by_their_sums_along_each_side_alone():
    diagonal, other, corner = (
        tensor([[maps]])
        for maps in ([[1, 0], [0, 1]], [[0, 1], [1, 0]], [[2, 0], [0, 0]])
    )
    assert pod.spatial_distance([diagonal], [other]) == 0
    # (1, 1, 1, 1) / 2 and (1, 0, 1, 0) / sqrt(2) have the cosine 1 / sqrt(2).
    two_stages = pod.spatial_distance([diagonal, diagonal], [other, corner])
    assert two_stages.item() == approx(sqrt(2 - sqrt(2)) / 2)


@pytest.mark.parametrize(
    ("name", "channels"),
    [("cnn", [16, 32, 64]), ("lenet", [6, 16]), ("resnet18", [64, 128, 256, 512])],
)
def test_podnet_sees_every_stage(name, channels):
    model = models.fresh_model(Architecture(model=name, size=16), 2, rng(), "cpu")
    with pod.stage_maps(model) as maps:
        model(torch.zeros(2, 16, 16, 3))
    assert [one.shape[1] for one in maps.values()] == channels


@pytest.mark.parametrize("name", ["cnn", "lenet"])
def test_podnets_features_keep_their_sign(name):
    """After a ReLU they can all be zero, where a cosine's gradient has no bound."""
    settings = build_settings({"method": "podnet", "model.name": name})
    weights = first_weights(settings, architecture := Architecture.of(settings))
    model = models.load_model(architecture, weights, "cpu")
    assert (model.features(torch.zeros(2, 32, 32, 3, dtype=torch.uint8)) < 0).any()


def test_podnets_proxies_start_at_clusters_that_are_large_enough():
    points = on_circle(-1, 0, 1, 90)
    found = sorted(podnet.centres(points, 2, 1, rng()).tolist())
    assert np.array(found) == approx(np.array([[0, 1], [1, 0]]))
    assert podnet.centres(points, 2, 2, rng()) == approx(np.array([[1, 0], [1, 0]]))
    unrelated = podnet.centres(points, 2, 5, rng())
    assert unrelated == approx(podnet.centres(-points, 2, 5, rng()))
