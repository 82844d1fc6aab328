"""AF-FCL, on cases worked by hand."""

from dataclasses import replace
from math import e, pi, sqrt

import numpy as np
import torch
from pytest import approx

from fedrnc.maths.head import grow_head
from fedrnc.strategies.continual.af_fcl import flow
from fedrnc.strategies.continual.af_fcl import method as af_fcl
from fedrnc.strategies.interface.server import Server
from tests.by_hand import HandSite, head


def rng():
    return np.random.default_rng(0)


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_af_fcl_weighs_a_memory_by_its_density_among_the_sites_own():
    """The site's class 0 has mean 3 and variance 4, and it has no class 1."""
    weights = af_fcl.credibility(
        latents=tensor([[3], [7], [7]]),
        classes=torch.tensor([0, 0, 1]),
        own=tensor([[1], [5]]),
        labels=torch.tensor([0, 0]),
        usual=tensor(0.3),
    )
    peak = 1 / sqrt(2 * pi * 4)
    assert weights.tolist() == approx([peak, peak * e**-2, 0.3])


def test_the_flow_has_an_inverse_and_knows_its_determinant():
    torch.manual_seed(0)
    network, labels = flow.Flow(5, 4, classes=2), torch.tensor([1])
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    point = torch.randn(1, 5)
    latent, stretch = network(point, labels)
    assert torch.allclose(network.inverse(latent, labels), point, atol=1e-4)
    assert not torch.allclose(network(point, labels - 1)[0], latent, atol=1e-2)
    slopes = torch.autograd.functional.jacobian(lambda x: network(x, labels)[0], point)
    assert stretch.item() == approx(slopes.view(5, 5).slogdet()[1].item(), abs=1e-4)


def test_af_fcl_keeps_its_flow_as_classes_are_added():
    site = HandSite([[0, 0]], [0], head(np.zeros((2, 2))))
    method, server = site.method(af_fcl.AFFCL), Server(site.received, 0, rng(), "cpu")
    first = method.grow_flow(server)["flow"]
    records = {"weights": grow_head(site.received["weights"], 3), "flow": first}
    grown = method.grow_flow(replace(server, records=records))["flow"]
    assert all((grown[key][: len(old)] == old).all() for key, old in first.items())
    assert len(grown["couplings.0.by_class"]) == 3
