"""TARGET, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch
from pytest import approx

from fedrnc.strategies.continual.target import synthesis
from fedrnc.strategies.continual.target.method import Target
from tests.by_hand import HandSite, head


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_targets_generator_matches_norms_and_labels_and_puzzles_the_student():
    """The pixels 1 and 5 have mean 3 and variance 4. The norm expects 0 and 1."""
    norm = torch.nn.BatchNorm2d(1, eps=1e-12).eval()
    linear = torch.nn.Linear(1, 2, bias=False)
    linear.weight.data = tensor([[log(3)], [0]])
    teacher = torch.nn.Sequential(norm, torch.nn.Flatten(), linear)
    images, labels = tensor([1, 5]).view(2, 1, 1, 1), torch.tensor([0, 0])
    recipe = synthesis.Recipe(1, 2, 1, 1, 0.5, 10, 2)
    alone = 0.5 * (log(4 / 3) + log(244 / 243)) / 2 + 10 * (3 + 3)
    loss = synthesis.generator_loss(images, labels, teacher, None, recipe)
    assert loss.item() == approx(alone)

    def student(images):  # only on the first does it prefer the other class
        return tensor([[0, log(3)], [1, 0]])

    loss = synthesis.generator_loss(images, labels, teacher, student, recipe)
    assert loss.item() == approx(alone - 2 * (log(3) / 2) / 2)


@pytest.mark.parametrize("split", [False, True])
def test_target_distils_the_old_classes_on_the_synthetic_samples(split):
    """Softened, the teacher says (3/4, 1/4, 0). The model knows nothing."""
    values = {"target.split-logits": split, "target.distill-weight": 25}
    site = HandSite([[5]], [1], head(np.zeros((3, 1))), values)
    site.stored["teacher"] = head([[log(3)], [-log(3)]])
    site.stored["synthetic"] = {"images": np.float32([[1]])}
    choices = 2 if split else 3  # on real data 1 and 2, and on made data 0 and 1
    gap = 0.75 * log(0.75 * choices) + 0.25 * log(0.25 * choices)
    loss = site.method(Target).loss(site)(site.batch())
    assert loss.item() == approx(log(choices) + 25 * gap)


def test_synthetic_images_leave_the_running_statistics_alone():
    norm, images = torch.nn.BatchNorm2d(1), torch.tensor([1.0, 3]).view(2, 1, 1, 1)
    outputs = synthesis.untracked(norm, images)
    assert outputs.flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)
    assert norm.running_mean == 0
    norm(images)
    assert norm.running_mean == pytest.approx(0.2)
