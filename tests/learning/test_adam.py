"""Our Adam against PyTorch's."""

import numpy as np
import torch
from pytest import approx

from fedrnc.learning import training
from fedrnc.learning.adam import Adam
from tests.by_hand import HandSite, head

ZEROS = head([[0], [0]])


def test_our_adam_is_pytorchs():
    site, found = HandSite([[1], [2]], [0, 1], ZEROS, {"train.epochs": 3}), []
    for kind in (Adam, torch.optim.Adam):
        model = site.global_model()
        optimizer = kind(model.parameters(), 0.1)
        site.fit(model, np.arange(2), np.arange(2), optimizer=optimizer)
        found.append(training.logits(model, site.points))
    assert found[0] == approx(found[1], abs=1e-6)
    assert np.abs(found[0]).min() > 0.01
