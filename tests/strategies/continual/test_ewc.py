"""EWC, on cases worked by hand."""

import numpy as np
import torch
from pytest import approx

from fedrnc.learning import gradients, models, training
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.continual.ewc import EWC
from tests.by_hand import HandSite, head

ZEROS = head([[0], [0]])


def test_ewc_squares_each_samples_gradient_and_charges_for_moving():
    """The gradients are -1 and 2. Squaring their mean would give 1/4, not 5/2."""
    site = HandSite([[2], [4]], [0, 1], ZEROS, {"ewc.weight": 10, "ewc.cap": 9})
    method = site.method(EWC)
    assert len(method.remember(site, size=100)) == 0
    assert site.stored["fisher"]["head.weight"].ravel() == approx([2.5, 2.5])
    assert site.stored["fisher"]["head.bias"] == approx([0.25, 0.25])

    # One old weight has moved by 2. The new class's row is free.
    moved = site.model(head([[2], [0], [7]]))
    batch = site.batch(moved)
    penalty = method.loss(site)(batch) - training.plain_loss(batch)
    assert penalty.item() == approx(10 / 2 * 2.5 * 2**2)


def test_ewc_caps_a_tasks_fisher_and_blends_it_with_the_earlier_ones():
    site = HandSite([[2]], [0], ZEROS, {"ewc.cap": 3})
    site.method(EWC).remember(site, 0)  # (2 / 2)^2 = 1
    site.points[:] = 8  # (8 / 2)^2 = 16, capped
    site.method(EWC).remember(site, 0)
    assert site.stored["fisher"]["head.weight"].ravel() == approx([2, 2])


def test_per_sample_gradients_equal_those_of_one_backward_pass_each():
    architecture, rng = Architecture(model="cnn", size=16), np.random.default_rng(0)
    weights = models.grow_head(models.initial_weights(architecture, 0), 3)
    weights["head.weight"] += rng.normal(size=(3, 128))
    model = models.load_model(architecture, weights, "cpu").eval()
    images, labels = rng.integers(0, 255, (3, 16, 16, 3), np.uint8), np.arange(3)
    squares = []
    for image, label in zip(torch.tensor(images), torch.tensor(labels), strict=True):
        loss = torch.nn.functional.cross_entropy(model(image[None])[0], label)
        found = torch.autograd.grad(loss, [*model.parameters()])
        squares.append(torch.cat([one.flatten() for one in found]).square().numpy())
    norms = gradients.gradient_norms(model, images, labels)
    assert norms == approx(np.sqrt(np.sum(squares, axis=1)), rel=1e-4)
    fisher = gradients.fisher(model, images, labels).values()
    flat = np.concatenate([value.ravel() for value in fisher])
    assert np.allclose(flat, np.mean(squares, axis=0), rtol=1e-3, atol=1e-7)
