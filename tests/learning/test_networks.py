"""The networks that the one-task methods were published with."""

import numpy as np
import pytest

from fedrnc.learning import models, training
from fedrnc.settings.architecture import Architecture


@pytest.mark.parametrize(
    ("name", "size", "count"), [("lenet", 28, 44_726), ("resnet34", 32, 21_282_122)]
)
def test_the_published_networks(name, size, count):
    architecture = Architecture(model=name, size=size)
    weights = models.grow_head(models.initial_weights(architecture, 0), 10)
    model = models.load_model(architecture, weights, "cpu")
    assert sum(weight.numel() for weight in model.parameters()) == count
    assert training.logits(model, np.zeros((2, size, size, 3), np.uint8)).shape == (
        2,
        10,
    )
