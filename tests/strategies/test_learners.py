"""Each learner's defining mechanism, on a case worked by hand."""

from math import e, log, sqrt

import numpy as np
import pytest
import torch
from pytest import approx

from fedrnc.data_prep.readers.named import read_digits
from fedrnc.learning import gradients, models, training
from fedrnc.maths.exemplars import first_of_each, herding
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Frame
from fedrnc.strategies.continual import icarl
from fedrnc.strategies.continual.ewc import EWC
from fedrnc.strategies.continual.fedavg import FedAvg
from fedrnc.strategies.continual.fedprox import FedProx
from fedrnc.strategies.continual.glfc import method as glfc
from fedrnc.strategies.continual.glfc.inversion import Encoder, perturbed
from fedrnc.strategies.continual.refed import ReFed
from tests.by_hand import HandSite, head, on_circle, updated

ZEROS = head([[0], [0]])


def trained(site, kind):
    return site.method(kind).train(site).records["weights"]


def test_fedprox_pulls_the_second_step_back_by_mu_times_the_first():
    """At zero the error is 1/2, so the first step moves each weight by 1/2."""
    site = HandSite([[1]], [0], ZEROS, {"train.epochs": 2, "fedprox.mu": 0.4})
    second_error = 1 / (1 + e**2)  # the logits are then 1 and -1
    free = 0.5 + second_error
    assert trained(site, FedAvg)["head.weight"].ravel() == approx([free, -free])
    held = free - 0.4 * 0.5
    assert trained(site, FedProx)["head.weight"].ravel() == approx([held, -held])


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


def test_herding_balances_its_picks_around_the_mean():
    """The mean lies at about 2 degrees. After 5, -20 helps more than the nearer 15."""
    points = on_circle(15, 5, -20, 60, -50) * [[1], [9], [1], [1], [1]]
    assert herding(points, 3).tolist() == [1, 2, 0]
    assert sorted(herding(points, 99)) == [0, 1, 2, 3, 4]


def test_each_class_gives_its_first_rows_and_unused_quota_moves_on():
    assert first_of_each(np.array([7, 7, 7, 7, 3, 5, 5]), 6).tolist() == [
        0,
        1,
        2,
        4,
        5,
        6,
    ]


@pytest.mark.parametrize("kind", [icarl.ICaRL, glfc.GLFC])
def test_an_old_class_loses_the_tail_of_its_list(kind):
    site = HandSite(on_circle(25, 10, -20, 60, -70), [0] * 5, head(np.zeros((2, 2))))
    first = site.method(kind).remember(site, 4)
    assert first[:2].tolist() == [1, 2]

    site.ledger.held = np.isin(np.arange(5), first)
    site.ledger.append(1, np.array([1, 1, 1]))
    # Were the old class herded again, these features would put others first.
    site.points = np.float32(on_circle(0, 90, -90, 0, 0, 100, 120, 141))
    assert site.method(kind).remember(site, 4).tolist()[:3] == [1, 2, 6]


def site_with_a_teacher(values):
    """Class 0 is old, and the teacher gives it 3/4. Sample 0 is its exemplar."""
    site = HandSite([[1], [1], [1]], [0, 1, 1], head([[log(3)], [0]]), values)
    site.ledger.buffered[0] = True
    site.stored["teacher"] = head([[log(3)]])
    return site


def test_icarl_takes_old_targets_from_the_teacher_and_new_ones_from_labels():
    site = site_with_a_teacher({"icarl.loss-weight": 1, "icarl.bias": 0})
    # The model agrees with the teacher, so class 0 stays, whatever the labels say.
    # Class 1 stands at 1/2 against targets of 0, 1 and 1.
    weights = trained(site, icarl.ICaRL)["head.weight"].ravel()
    assert weights == approx([log(3), (-0.5 + 0.5 + 0.5) / 3])
    del site.stored["teacher"]
    assert trained(site, icarl.ICaRL)["head.weight"][0] == approx(log(3) + 1 / 3 - 0.75)


def test_the_starting_bias_shifts_the_model_and_its_teacher_alike():
    site = site_with_a_teacher({"icarl.loss-weight": 1, "icarl.bias": -log(3)})
    weights = trained(site, icarl.ICaRL)["head.weight"].ravel()
    assert weights == approx([log(3), 2 / 3 - 1 / 4])


def test_icarl_predicts_by_the_nearest_mean_of_normalised_exemplars(said):
    weights = head([[-9, 0], [9, 0], [0, 9]])  # its own head would be wrong
    sites = [
        HandSite([[10, 0], [0, 1], [-2, 0]], [0, 0, 1], weights),
        HandSite([[0, -3]], [1], weights),
    ]
    [phase] = sites[0].method(icarl.ICaRL).after()
    replies = map(phase.step, sites)
    found = updated(phase, {"weights": weights}, replies)["classifier"]
    assert found["head.weight"][:2] == approx(np.array([[1, 1], [-1, -1]]) / sqrt(2))
    logits = training.logits(sites[0].model(found), np.float32([[1, 0], [-1, 0.9]]))
    assert logits.argmax(axis=1).tolist() == [0, 1]  # never 2, which has no exemplar
    assert "1 class(es) have too few exemplars" in said()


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
    kept |= method.rebuild_images(kept, [method.send_gradients(site)])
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
    kept = site.received | site.method(glfc.GLFC).rebuild_images(site.received, [])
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


def test_refed_sums_each_samples_own_gradient_norms_over_the_steps():
    """With two classes a norm is sqrt(2) x error x sqrt(x^2 + 1)."""
    site = HandSite([[0], [0], [0]], [0, 0, 1], ZEROS, {"refed.steps": 3})
    # The first step moves the biases by 1/6 each. With lambda = 1/2, q is 1/2.
    after_one = 1 / (1 + e ** (-2 / 6))
    bias = 1 / 6 + (2 / 3 - after_one) - 0.5 * (1 / 6)
    after_two = 1 / (1 + e ** (-2 * bias))
    odd = sqrt(2) * (0.5 + after_one / 2 + after_two / 3)
    usual = sqrt(2) * (0.5 + (1 - after_one) / 2 + (1 - after_two) / 3)
    method = site.method(ReFed)
    assert method.importance(site, np.arange(3)) == approx([usual, usual, odd])
    assert method.remember(site, 1).tolist() == [2]  # as it would a wrong label
