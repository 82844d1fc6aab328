"""FedELC, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch
from scipy.special import expit

from fedrnc.strategies.one_task.fedelc import FedELC
from tests.by_hand import MIRROR, HandSite, leaning
from tests.strategies.one_task.helpers import STILL


def test_fedelcs_loss():
    site = HandSite(leaning(log(3)), [0], MIRROR)
    soft = torch.tensor([[0.8, 0.2]]).log()
    divergence = log(0.25 / 0.8) / 4 + 3 * log(0.75 / 0.2) / 4
    entropy = -log(0.25) / 4 - 3 * log(0.75) / 4
    found = site.method(FedELC).joint_loss(site.batch(), soft)
    assert found.item() == pytest.approx(
        (divergence + 0.2 * entropy) / 2 - log(0.8) / 2
    )


@pytest.mark.parametrize(("step", "label"), [(0, 0), (30, 1)])
def test_fedelc_learns_a_label_by_gradient_and_keeps_it(step, label):
    """Each logit's slope is (soft label - prediction) / classes / batch size."""
    values = STILL | {"fedelc.label-lr": step * 2}
    site = HandSite(leaning(log(9), log(9)), [0, 0], MIRROR, values)
    site.ledger.decide(np.array([1]), np.array([0]))
    site.method(FedELC).train_noisy(site)
    soft = expit(-10 + 2 * step * 0.9 / 2)
    expected = 10 * (soft + 0.9) / 2
    assert site.stored["labels"]["logits"][0] == pytest.approx(
        [10 - expected, expected], abs=0.01
    )
    assert site.ledger.label.tolist() == [label, 0]
