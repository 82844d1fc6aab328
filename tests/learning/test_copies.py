"""A copied network is as good as a built one, and shares nothing with the next."""

import numpy as np
import pytest
import torch

from fedrnc.learning import models
from fedrnc.maths.head import grow_head
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.checks import build_settings


@pytest.mark.parametrize("name", ["cnn", "cnn-gn", "lenet", "resnet18"])
def test_a_loaded_model_is_whole_and_its_own(name):
    architecture = Architecture.of(
        build_settings({"model.name": name, "data.size": 16})
    )
    weights = grow_head(models.initial_weights(architecture, 0), 3)
    weights["head.weight"] += 0.1
    weights = {key: value[()] for key, value in weights.items()}  # a mean's scalars
    before = {key: value.copy() for key, value in weights.items()}
    built = models.Classifier(architecture, 3).to(memory_format=torch.channels_last)
    built.load_state_dict({key: torch.tensor(a) for key, a in weights.items()})
    images = torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8)

    first = models.load_model(architecture, weights, "cpu")
    assert torch.equal(first(images), built(images))  # which moves the norms' means
    assert all(weight.requires_grad for weight in first.parameters())
    first.eval().head.register_forward_hook(lambda *_: pytest.fail("a shared hook"))
    first.head.bias.data += 1

    second = models.load_model(architecture, weights, "cpu")
    assert second.training
    np.testing.assert_equal(models.weights_of(second), before)
    np.testing.assert_equal(weights, before)
    second(images)
    with pytest.raises(RuntimeError, match="size mismatch"):
        models.load_model(
            architecture, before | {"head.weight": np.zeros((3, 1))}, "cpu"
        )
