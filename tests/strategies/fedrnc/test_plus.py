"""fedrnc-plus on clusters whose truth we know, and its parts worked by hand."""

import numpy as np
import pytest
import torch

from fedrnc.learning.losses import rehearsal
from fedrnc.maths.class_sums import (
    FAR,
    ClassSums,
    distances_by_owner,
    fair_distances,
    one_hot,
    whitening,
)
from fedrnc.maths.exemplars import normalize
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.continual.replay import Replay
from fedrnc.strategies.fedrnc.plus import pooled_prototypes as pool
from fedrnc.strategies.fedrnc.plus import posterior
from fedrnc.strategies.fedrnc.plus.method import FedRNCPlus, judge_buffers, shortfall
from tests.by_hand import HandSite, head, updated
from tests.grid import run

CLASSES, WIDTH = 6, 24
DOG, CAT, FOX, WOLF, YAK, ELK = range(CLASSES)


def points(truth, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(truth), WIDTH))
    return (np.eye(WIDTH)[truth] + noise).astype(np.float32)


def elsewhere(*classes):
    truth = np.repeat(classes, 40).astype(int)
    return ClassSums.of(normalize(points(truth, 1)), one_hot(truth, CLASSES))


def site_with(*groups, values=None, private=False):
    """Each group is (true class, given label, count). Returns the truth too."""
    truth, given, counts = np.array(groups).T
    truth, weights = truth.repeat(counts), head(np.zeros((CLASSES, WIDTH)))
    return HandSite(
        points(truth), given.repeat(counts), weights, values, private
    ), truth


def plus(site):
    return FedRNCPlus(site.method(Replay))


def overlapping(truth, apart, rng):
    """Unit features, whose classes lie `apart` by so many standard deviations."""
    noise = rng.normal(0, 1, (len(truth), WIDTH))
    noise[:, -1] = 5 + 3 * rng.choice([-1, 1], len(truth))  # two kinds of picture
    return normalize(apart / 2**0.5 * np.eye(WIDTH)[truth] + noise).astype(np.float32)


def federate(method, features, given, classes):
    """One task at three sites. Returns the head, and the labels with their trust."""
    weights = head(np.zeros((classes, WIDTH)))
    values = {"train.lr": 0.05, "train.momentum": 0.9, "train.logit-adjust": True}
    parts = np.array_split(np.arange(len(given)), 3)
    sites = [HandSite(10 * features[p], given[p], weights, values) for p in parts]
    records = {"weights": weights}
    for phase in method(sites[0]).phases():
        for number in range(phase.rounds):
            for site in sites:
                site.received, site.round, site.penalty = records, number, None
                site.heard = True
                site.seed(0, phase.name, number)
            records = records | updated(phase, records, map(phase.step, sites))
    labels = np.concatenate([site.ledger.label for site in sites])
    trusted = np.concatenate([site.ledger.trusted for site in sites])
    return records["weights"], labels, trusted


def gain(classes, apart, tail, rate, rng):
    """In accuracy over `replay`, after checking that the labels are no worse."""
    shares = np.geomspace(1, 1 / tail, classes)
    truth = rng.choice(classes, 900, p=shares / shares.sum())
    features, tested = overlapping(truth, apart, rng), np.arange(6000) % classes
    tests = 10 * overlapping(tested, apart, rng)
    other = (truth + rng.integers(1, classes, len(truth))) % classes
    given = np.where(rng.random(len(truth)) < rate, other, truth)

    def accuracy(weights):
        logits = tests @ weights["head.weight"].T + weights["head.bias"]
        return np.mean(logits.argmax(axis=1) == tested)

    plain, *_ = federate(lambda site: site.method(Replay), features, given, classes)
    weights, labels, trusted = federate(plus, features, given, classes)
    spoiled = (labels != given) & (labels != truth)
    assert spoiled.sum() <= max(0.05 * np.sum(labels != given), 0.005 * len(given))
    assert np.mean(labels[trusted] == truth[trusted]) >= np.mean(given == truth) - 0.005
    return accuracy(weights) - accuracy(plain)


def assert_harmless(*case):
    assert np.mean([gain(*case) for _ in range(3)]) >= -0.01


@pytest.mark.parametrize("rate", [0, 0.2])
def test_the_overlap_of_two_classes_is_not_taken_for_noise(rate):
    assert_harmless(2, 1.5, 2, rate, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(10))
def test_it_does_no_harm(seed):
    rng = np.random.default_rng(seed)
    choices = [2, 3, 6, 12], [1.5, 3, 6], [1, 5], [0, 0.1, 0.2, 0.4]
    assert_harmless(*map(rng.choice, choices), rng)


def test_a_few_random_labels_are_mended_where_classes_lie_far_apart():
    site, truth = site_with(
        (DOG, DOG, 30), (CAT, DOG, 3), (CAT, CAT, 30), (DOG, CAT, 3)
    )
    judge_buffers(site, elsewhere(DOG, CAT), plus(site).options)
    assert (site.ledger.label == truth).all()


def test_a_class_under_one_label_is_mended_once_it_has_a_prototype():
    site, truth = site_with((DOG, DOG, 30), (WOLF, DOG, 20), (CAT, CAT, 30))
    judge_buffers(site, elsewhere(DOG, CAT, FOX), plus(site).options)
    assert (site.ledger.label == site.ledger.given).all()
    judge_buffers(site, elsewhere(DOG, CAT, FOX, WOLF), plus(site).options)
    assert (site.ledger.label == truth).all() and site.ledger.trusted.all()


def test_an_unknown_class_waits_and_is_taken_up_later():
    """Yaks resemble elks more than anything known, but they are no elks."""
    groups = [(c, c, 30) for c in (DOG, CAT, FOX)] + [
        (YAK, c, 8) for c in (DOG, CAT, FOX)
    ]
    verdicts = {}
    for check in (False, True):
        site, truth = site_with(*groups, values={"fedrnc-plus.check-groups": check})
        site.points[truth == YAK, ELK] += 1.5
        judge_buffers(site, elsewhere(DOG, CAT, FOX, ELK), plus(site).options)
        verdicts[check] = site.ledger.label[truth == YAK]
    assert np.mean(verdicts[False] == ELK) > 0.8
    assert (site.ledger.label == site.ledger.given).all()
    assert (site.ledger.trusted == (truth != YAK)).all()

    yaks = ClassSums.of(
        normalize(site.points), one_hot(truth, CLASSES) * (truth == YAK)[:, None]
    )
    judge_buffers(site, elsewhere(DOG, CAT, FOX, ELK) + yaks, plus(site).options)
    assert (site.ledger.label == truth).all() and site.ledger.trusted.all()


def test_a_wrong_correction_is_undone_but_a_persons_label_stays():
    site, truth = site_with((DOG, DOG, 30), (CAT, CAT, 30))
    site.ledger.correct(np.arange(10), np.full(10, FOX))
    site.ledger.decide(np.array([20]), np.array([WOLF]))
    judge_buffers(site, elsewhere(DOG, CAT, FOX), plus(site).options)
    assert np.flatnonzero(site.ledger.label != truth).tolist() == [20]


@pytest.mark.parametrize("rare", [1, 2, 3])
def test_clean_labels_stay_and_a_rare_class_survives(rare):
    site, truth = site_with((DOG, DOG, 60), (CAT, CAT, 60), (WOLF, WOLF, rare))
    judge_buffers(site, elsewhere(DOG, CAT, FOX), plus(site).options)
    assert (site.ledger.label == truth).all() and site.ledger.trusted.all()


def test_copies_of_one_image_and_a_site_with_nothing_trusted_are_harmless():
    site, truth = site_with((DOG, DOG, 20))
    site.points[:] = site.points[0]
    site.ledger.doubt(np.arange(20))
    judge_buffers(site, elsewhere(), plus(site).options)
    judge_buffers(site, elsewhere(), plus(site).options)
    assert (site.ledger.label == truth).all()


def test_a_sample_is_left_out_of_its_own_mean():
    features, labels = np.c_[[0.0, 2, 4]], np.zeros(3, int)
    others = ClassSums(np.c_[[0.0, 20, 0]], np.array([0.0, 2, 0]))
    distances = fair_distances(features, labels, one_hot(labels, 3), others)
    # The other two have the means 3, 2 and 1. A mean of two errs by half a variance.
    assert distances[:, 0] == pytest.approx([9 / 1.5, 0, 9 / 1.5], abs=1e-5)
    assert distances[:, 1] == pytest.approx([100, 64, 36])
    assert (distances[:, 2] == FAR).all()


def test_a_patient_is_left_out_of_its_own_images_means():
    features, labels = np.c_[[0.0, 2, 4, 6]], np.zeros(4, int)
    nobody, owners = ClassSums(np.zeros((1, 1)), np.zeros(1)), np.array([5, 5, 0, 0])
    found = distances_by_owner(features, labels, one_hot(labels, 1), nobody, owners)
    assert found[:, 0] == pytest.approx([25 / 1.5, 9 / 1.5, 4 / 3, 12])


def test_whitening_shrinks_the_direction_that_varies():
    matrix, _ = whitening(
        np.array([[3.0, 0], [-3, 0]])
    )  # twice the mean variance, and 0
    assert matrix == pytest.approx(np.diag([1.5**-0.5, 1]))
    assert (whitening(np.zeros((0, 2)))[0] == np.eye(2)).all()


def test_a_rebate_takes_a_sample_out_of_the_whitening():
    residuals, vector = np.array([[1.0, 1], [1, -1], [2, 0]]), np.array([3.0, 1])
    matrix, rebates = whitening(residuals)
    without = np.eye(2) + residuals[1:].T @ residuals[1:] / 16  # a quarter, over 4
    found = np.square(vector @ matrix).sum() + (vector @ matrix @ rebates[0]) ** 2
    assert found == pytest.approx(vector @ np.linalg.solve(without, vector))


@pytest.mark.parametrize(("power", "rate"), [(2, 0), (6, 0), (6, 0.2)])
def test_the_sharpness_is_that_of_the_classes_whatever_the_noise(power, rate):
    rng = np.random.default_rng(0)
    margins = rng.normal(0, 1, 20_000)
    truth = rng.logistic(size=len(margins)) < power * margins
    given = (truth ^ (rng.random(len(truth)) < rate)).astype(int)
    scores, priors = np.c_[0 * margins, margins], posterior.first_priors(given, 2)
    assert 0.75 * power < posterior.sharpness(scores, given, priors) < 1.05 * power


def test_a_hidden_class_counts_beyond_chance_under_a_label_or_in_the_task():
    given = np.repeat([0, 1], 10)
    truth = np.array([0] * 2 + [2] * 8 + [1] * 8 + [3] * 2)
    priors = posterior.refit_priors(one_hot(truth, 4), given, allowance=2)
    expected = [[3 / 10, 0, 6 / 10, 0], [0, 9 / 10, 4 / 20, 0]]
    assert priors[[0, 10]] - posterior.FLOOR / 4 == pytest.approx(np.array(expected))


def test_a_verdict_needs_half_for_the_label_or_confidence_for_another():
    beliefs = np.array([[0.5, 0.5, 0], [0.1, 0.9, 0], [0.2, 0.7, 0.1]])
    assert posterior.decide(beliefs, np.zeros(3, int), 0.8).tolist() == [0, 1, NO_CLASS]


def test_a_label_is_outranked_beyond_the_nearest_three_but_not_without_a_prototype():
    distances = np.tile([1, 2, 3, 4, 5, 6, FAR], (7, 1))
    found = posterior.outranked(distances, np.arange(7))
    assert np.flatnonzero(found).tolist() == [3, 4, 5]


@pytest.mark.parametrize("apart", [1, 4])
def test_random_labels_are_told_from_right_ones_however_classes_overlap(apart):
    rng = np.random.default_rng(0)
    truth = rng.integers(6, size=4000)
    features = overlapping(truth, apart, rng)
    others = ClassSums.of(features[1000:], one_hot(truth[1000:], 6))
    assert not posterior.mostly_wrong(features[:1000], truth[:1000], others)
    assert posterior.mostly_wrong(features[:1000], truth[-1000:], others)


@pytest.mark.parametrize(
    ("adjust", "classes", "expected"), [(True, 2, 0), (False, 2, 0.25), (True, 4, 0.5)]
)
def test_a_site_rehearses_as_far_as_it_lacks_classes(adjust, classes, expected):
    values = {"train.logit-adjust": adjust}
    site, _ = site_with((DOG, DOG, 30), (CAT, CAT, 10), values=values)
    assert shortfall(site, elsewhere(*range(classes))) == pytest.approx(expected)


def test_rehearsal_teaches_the_head_a_class_that_the_site_lacks():
    site = HandSite([[2, 0]], [0], head([[1, 0], [0, 1]]))
    known = ClassSums(np.eye(2, dtype=np.float32), np.ones(2, np.float32))

    class Second:
        choice = staticmethod(lambda classes, count: classes[1:])

    loss = rehearsal(known, 3, 1, Second, "cpu")(site.batch())
    # (2, 0) moves to (0, 2), where the logits are 0 and 2.
    assert loss.item() == pytest.approx(3 * np.log1p(np.exp(-2)))
    lacking = ClassSums(known.sums, np.float32([0, 1]))  # no offset can be taken
    assert rehearsal(lacking, 3, 1, site.rng, "cpu")(site.batch()) == torch.tensor(0)


def test_rehearsal_stretches_the_offset_from_the_prototype():
    site = HandSite([[0, 2]], [0], head([[1, 0], [0, 1]]))
    known = ClassSums(np.float32([[1, 0], [0, 0]]), np.float32([1, 0]))
    loss = rehearsal(known, 1, 1, site.rng, "cpu")(site.batch())
    # The offset from (2, 0) is (-2, 2), and half as much again leads to (-1, 3).
    assert loss.item() == pytest.approx(np.log1p(np.exp(4)))


def test_a_site_shares_confirmed_labels_only_and_no_mean_of_few_images():
    site, _ = site_with((DOG, DOG, 12), (CAT, CAT, 4), private=True)
    site.ledger.correct(np.arange(6), np.full(6, FOX))
    site.ledger.doubt(np.array([6]))
    sent = pool.pooling(1, 3).step(site).records["prototypes"]
    assert sent["counts"].tolist() == [5, 0, 0, 0, 0, 0]
    assert sent["means"][0] == pytest.approx(normalize(site.points[7:12]).mean(axis=0))
    assert not sent["means"][1:].any()


@pytest.mark.parametrize(
    ("heard", "look", "dogs"), [(1, 1, 40), (0, 1, 52), (1, 2, 52)]
)
def test_a_site_takes_out_of_the_pool_only_what_it_put_in(heard, look, dogs):
    site, _ = site_with((DOG, DOG, 12))
    sent = pool.pooling(1, 3).step(site).records["prototypes"]
    site.received["prototypes"] = (ClassSums.read(sent) + elsewhere(DOG)).record()
    site.heard = heard
    assert pool.all_but_held(site, look).counts[DOG] == dogs


def test_both_buffers_share_the_size_and_frozen_sums_outlive_them():
    site, _ = site_with((DOG, DOG, 30), (CAT, CAT, 30))
    site.ledger.doubt(np.arange(10))
    kept = plus(site).remember(site, 20)
    assert (len(kept), np.sum(kept < 10)) == (20, 4)
    site.ledger.held = np.isin(np.arange(60), kept)
    sent = pool.pooling(1, 3).step(site).records["prototypes"]
    assert sent["counts"][:2].tolist() == [20, 30]


def test_what_a_person_decided_neither_waits_nor_is_summed_twice():
    site, _ = site_with((DOG, DOG, 10))
    site.ledger.decide(np.array([0, 1]), np.array([-1, WOLF]))
    assert 0 not in plus(site).remember(site, 50)
    plus(site).remember(site, 0)
    assert site.stored["let-go"]["counts"].tolist() == [8, 0, 0, 0, 0, 0]


def test_the_review_believes_a_crowd_but_not_a_lone_doubt():
    site, _ = site_with((DOG, DOG, 61))
    probabilities = np.zeros((61, CLASSES))
    probabilities[:40, [DOG, WOLF]] = 0.999, 0.001
    probabilities[40:60, [DOG, WOLF]] = 0.001, 0.999
    probabilities[60, [DOG, CAT]] = 0.05, 0.95
    site.ledger.doubt(np.array([59]))
    suggested, score = plus(site).judge(site, np.arange(61), probabilities)
    assert suggested.tolist() == [DOG] * 40 + [WOLF] * 19 + [NO_CLASS, DOG]
    assert score[40:60].min() > score[60] > score[:40].max()


def test_it_mends_digits_within_its_work(tmp_path):
    # At a higher rate, the way that a CPU rounds can decide the outcome.
    values = {"train.rounds": 6, "train.epochs": 2, "train.lr": 0.01}
    values |= {"split.samples": 30, "buffer.size": 90}
    ours = run(tmp_path / "plus", values | {"method": "fedrnc-plus"})
    paper = run(tmp_path / "paper", values | {"method": "fedrnc"})
    assert ours["work"] <= 1.3 * paper["work"]
    assert ours["labels"]["mended"] > 0.8 * ours["labels"]["changed"] > 20


@pytest.mark.parametrize(
    "values",
    [
        {"buffer.size": 0},
        {"train.rounds": 1},
        {"federation.per-round": 1},
        {"split.samples": 1, "noise.rate": 0},
    ],
)
def test_it_runs_at_the_edges(tmp_path, values):
    assert run(tmp_path, {"method": "fedrnc-plus"} | values)["work"] > 0
