"""GLFC, on cases worked by hand."""

from math import log

import numpy as np
import pytest
import torch
from pytest import approx

from fedrnc.data_prep.readers.named import read_digits
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Frame
from fedrnc.strategies.continual.glfc import method as glfc
from fedrnc.strategies.continual.glfc.inversion import Encoder, perturbed
from fedrnc.strategies.interface.sums import Totals
from tests.by_hand import HandSite, head, on_circle, updated

ZEROS = head([[0], [0]])


def site_with_a_teacher(values):
    """Class 0 is old, and the teacher gives it 3/4. Sample 0 is its exemplar."""
    site = HandSite([[1], [1], [1]], [0, 1, 1], head([[log(3)], [0]]), values)
    site.ledger.buffered[0] = True
    site.stored["teacher"] = head([[log(3)]])
    return site


def test_glfc_scales_each_loss_by_its_error_within_the_old_or_the_new_group():
    """The errors are 1/2 for the old sample, and 1/4 and 1/2 for the new ones."""
    site = HandSite([[0], [log(3)], [0]], [0, 1, 1], head([[0], [1]]))
    loss = glfc.compensated_loss(site.batch(), torch.tensor([False, True, True]))
    plain = [2 * log(2), log(2) + log(4 / 3), 2 * log(2)]
    assert loss.item() == approx(np.dot([1, 2 / 3, 4 / 3], plain))


def test_glfc_averages_that_with_distillation():
    site = site_with_a_teacher({"glfc.loss-weight": 1, "glfc.bias": 0})
    compensated = log(4 / 3) + 2 * log(4) + 3 * log(2)  # every weight is 1 here
    distilled = 3 * (0.75 * log(4 / 3) + 0.25 * log(4) + log(2))
    loss = site.method(glfc.GLFC).loss(site)(site.batch())
    assert loss.item() == approx((compensated + distilled) / 2 / 3)


@pytest.mark.parametrize(("jump", "sent"), [(0.6, 1), (0.7, 0)])
def test_glfc_detects_a_task_by_a_jump_in_entropy(jump, sent):
    site = HandSite([[1]], [0], head([[50], [0]]), {"glfc.entropy-jump": jump})
    method = site.method(glfc.GLFC)
    method.remember(site, 1)  # sure of everything: no entropy
    site.received = {"weights": ZEROS, "best": head([[7]])}  # log 2 = 0.69
    assert len(method.send_gradients(site).records["gradients"]["rows"]) == sent
    assert ("teacher" in site.stored) == bool(sent)


def test_glfcs_proxy_rebuilds_the_central_samples_and_keeps_the_best_round():
    points = on_circle(-30, 0, 40, 170, 180, 200)
    site = HandSite(points, [0, 0, 0, 1, 1, 1], head(np.zeros((2, 2))))
    method, kept = site.method(glfc.GLFC), dict(site.received)
    kept |= method.rebuild_images(kept, Totals({}, 0, [method.send_gradients(site)]))
    assert kept["proxy"]["labels"].tolist() == [0, 1]
    assert kept["proxy"]["inputs"] == approx(points[[1, 4]], abs=0.02)

    right, wrong = head([[1, 0], [-1, 0]]), head([[-1, 0], [1, 0]])
    for weights in (wrong, right, wrong):
        reply = Reply({"weights": weights}, Summary(samples=1))
        kept |= updated(method.training("train", 1), kept, [reply])
    assert kept["best"]["head.weight"] == approx(right["head.weight"])
    assert kept["weights"]["head.weight"] == approx(wrong["head.weight"])


def test_glfcs_proxy_outlives_a_round_without_replies():
    site = HandSite([[1]], [0], ZEROS)
    kept = site.received | site.method(glfc.GLFC).rebuild_images(
        site.received, Totals({}, 0, [])
    )
    assert "best" in updated(site.method(glfc.GLFC).training("train", 1), kept, [])


def test_glfcs_gradients_do_reveal_images():
    digits = read_digits(Frame(16)).select(np.arange(3))
    encoder = Encoder(Architecture(model="cnn", size=16), classes=4, seed=0)
    pixels = torch.tensor(digits.images) / 127.5 - 1
    sent = encoder.gradients(pixels, torch.tensor(digits.labels)).numpy()
    images, labels = encoder.invert(sent, steps=100)
    assert labels.tolist() == [0, 1, 2]
    assert np.abs(images - digits.images.astype(int)).mean() < 8  # of 255


def test_glfc_perturbs_a_sample_towards_its_class():
    site = HandSite([[0, 1]], [0], head([[1, 0], [-1, 0]]))
    [moved] = perturbed(site.global_model(), site.points, np.array([0]), site.rng)
    assert moved.tolist() == approx([0.09, 1], abs=0.01)  # ten steps of nearly 0.01
