"""FedProx, on cases worked by hand."""

from math import e

from pytest import approx

from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.continual.fedprox import FedProx
from tests.by_hand import HandSite, head, trained

ZEROS = head([[0], [0]])


def test_fedprox_pulls_the_second_step_back_by_mu_times_the_first():
    """At zero the error is 1/2, so the first step moves each weight by 1/2."""
    site = HandSite([[1]], [0], ZEROS, {"train.epochs": 2, "fedprox.mu": 0.4})
    second_error = 1 / (1 + e**2)  # the logits are then 1 and -1
    free = 0.5 + second_error
    assert trained(site, FedAvg)["head.weight"].ravel() == approx([free, -free])
    held = free - 0.4 * 0.5
    assert trained(site, FedProx)["head.weight"].ravel() == approx([held, -held])
