"""FedBeat, on cases worked by hand."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from scipy.special import expit

from fedrnc.base.errors import UserError
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.one_task.fedbeat import method as fedbeat
from fedrnc.strategies.one_task.fedbeat import transitions
from fedrnc.strategies.one_task.fedbeat.method import FedBeat
from tests.by_hand import MIRROR, HandSite, head, leaning, updated
from tests.strategies.one_task.helpers import (
    ZEROS,
    bias_in,
    phase,
    reply,
    whole_batch,
)


def test_fedbeat_fits_a_gaussian_to_the_sites_updates():
    def sent(site, bias, samples):
        squares = head(np.zeros((2, 2)), [(bias - 1) ** 2, 0])
        return reply(site, bias, samples, squares=squares)

    old = {"weights": head(np.zeros((2, 2)), [1, 0])}
    new = updated(phase(FedBeat, "spread"), old, [sent("a", 0, 4), sent("b", 5, 1)])
    assert bias_in(new) == 1 and new["deviations"]["head.bias"].tolist() == [2, 0]
    site = HandSite([[0, 0]], [0], old["weights"])
    squares = fedbeat.send_squares(site).records["squares"]["head.bias"]
    assert squares == pytest.approx([expit(-1) ** 2] * 2)


@pytest.mark.parametrize(("deviation", "guesses"), [(0, [1, -1, 0]), (1e4, [-1] * 3)])
def test_fedbeat_guesses_where_the_drawn_models_are_sure(deviation, guesses):
    site = HandSite(leaning(1, 0.5, -1), [0, 0, 1], MIRROR, {"fedbeat.models": 200})
    site.received["deviations"] = head(np.zeros((2, 2)), [deviation] * 2)
    assert site.method(FedBeat).guesses(site).tolist() == guesses


def test_fedbeat_learns_a_matrix_for_each_image_and_trains_through_it():
    """Class 1 is labelled 0 where its first number is high, and nowhere else."""
    values = {"train.epochs": 150, "fedbeat.lr": 0.05}
    site = HandSite([[5, 9], [-5, 9]], [0, 1], MIRROR, values)
    first = transitions.first_weights(MIRROR, site.rng)
    site.received |= {"transitions": first, "deviations": ZEROS}
    site.received |= site.method(FedBeat).estimate(site).records
    network, batch = fedbeat.network_of(site), whole_batch(site)
    rows = [network.rows(network(batch.inputs), torch.tensor([c, c])) for c in (0, 1)]
    matrices = torch.stack(rows, dim=1).softmax(dim=2).detach()
    expected = [[[2 / 3, 1 / 3], [1, 0]], [[2 / 3, 1 / 3], [0, 1]]]
    assert matrices.numpy() == pytest.approx(np.array(expected), abs=0.01)

    even = replace(batch, logits=torch.zeros(2, 2))
    loss = site.method(FedBeat).loss(site)(even)
    assert loss.item() == pytest.approx(-log(5 / 6 * 2 / 3) / 2, abs=0.01)
    site.ledger.decide(np.array([0]), np.array([0]))
    loss = site.method(FedBeat).loss(site)(even)
    assert loss.item() == pytest.approx(-log(1 / 2 * 2 / 3) / 2, abs=0.01)


def test_fedbeat_says_when_it_learned_no_matrix_and_refuses_many_classes(said):
    rng = np.random.default_rng(0)
    records = {"transitions": transitions.first_weights(MIRROR, rng)}
    fedbeat.check_learned(Server(records, 0, rng, "cpu"))
    assert "no prediction reached fedbeat.confidence" in said()
    with pytest.raises(UserError, match="limit of 500 classes"):
        fedbeat.check_classes(Server({"weights": head([[0]] * 501)}, 0, rng, "cpu"))
