"""FedDiv, FedFixer, FedClean and FedCorr: their defining steps, worked by hand."""

from math import log

import numpy as np
import pytest
import torch

from fedrnc.learning import robust, training
from fedrnc.learning.augment import mixed
from fedrnc.learning.losses import imbalance
from fedrnc.learning.models import fresh_model
from fedrnc.maths.mixture import NEUTRAL, fit_mixture, is_low
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.interface.sampling import Draw, in_turn
from fedrnc.strategies.one_task.fedclean import FedClean
from fedrnc.strategies.one_task.fedcorr import method as fedcorr
from fedrnc.strategies.one_task.fedcorr.dimension import mean_dimension
from fedrnc.strategies.one_task.fedcorr.method import FedCorr
from fedrnc.strategies.one_task.feddiv import FedDiv, bias_of
from fedrnc.strategies.one_task.fedfixer import FedFixer, Pair
from tests.by_hand import MIRROR, HandSite, head, leaning, spy_on_fit, updated

FILTER = {"mixture": np.array([[0.1, 2], [0.01, 1], [0.5, 0.5]])}


def test_mixup_blends_inputs_and_labels_alike():
    inputs, targets = mixed(torch.tensor([[0], [8]]), torch.tensor([0, 1]), 2, 0.75)
    assert inputs.tolist() == [[2], [6]]
    assert targets.tolist() == [[0.75, 0.25], [0.25, 0.75]]


def test_the_prior_term_is_about_the_batchs_mean_prediction():
    logits = torch.tensor([[0.9, 0.1], [0.7, 0.3]]).log()
    assert imbalance(logits).item() == pytest.approx((log(5 / 8) + log(5 / 2)) / 2)
    assert imbalance(logits, torch.tensor([1.0, 0])).item() == pytest.approx(-log(0.8))


def test_a_mixture_keeps_its_scale_and_its_lower_component_first():
    values = np.array([9.0, 11, 9, 11, 9, 11, 0.9, 1.1])
    backwards = {"mixture": np.array([[10.0, 0], [1, 1], [0.5, 0.5]])}
    found = fit_mixture(values, start=backwards)
    expected = [[1, 10], [0.01, 1], [0.25, 0.75]]
    assert found["mixture"] == pytest.approx(np.array(expected), abs=1e-3)
    assert is_low(found, np.array([-50, 1.2, 5, 50])).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "start", [[[5.0, 5], [1, 1], [0.5, 0.5]], [[-99.0, 5], [1, 1], [0.5, 0.5]]]
)
def test_a_mixture_recovers_from_a_collapsed_start(start):
    found = fit_mixture(np.array([0.9, 1.1, 9, 11]), {"mixture": np.array(start)})
    assert found["mixture"][0] == pytest.approx([1, 10])


def first_phase(kind):
    return HandSite([[1]], [0], MIRROR, {"clients": 1}).method(kind).phases()[0]


def test_a_site_too_small_for_a_lid_is_not_a_group_of_its_own():
    replies = (
        Reply({"weights": MIRROR, "lid": {"value": np.array(lid)}}, site=str(lid))
        for lid in (0.0, 5, 5.2, 7, 7.2)
    )
    groups = updated(first_phase(FedCorr), {"weights": MIRROR}, replies)["lid-mixture"]
    assert groups["mixture"][0] == pytest.approx([5.1, 7.1])


def test_feddiv_averages_the_filters_of_all_sites_by_size():
    def reply(site, mean, samples):
        records = {"weights": MIRROR, "filter": {"mixture": np.full((3, 2), mean)}}
        return Reply(records, Summary(samples=samples), site)

    kept = {"weights": MIRROR}
    kept |= updated(
        first_phase(FedDiv), kept, [reply("a", 1.0, 10), reply("b", 2.0, 30)]
    )
    kept |= updated(
        first_phase(FedDiv), kept, [reply("a", 6.0, 10), reply("c", 9.0, 0)]
    )
    assert (kept["filter"]["mixture"] == (10 * 6 + 30 * 2) / 40).all()


def test_feddiv_leaves_a_site_without_a_mixture_out_of_the_average():
    bare = Reply({"weights": MIRROR, "filter": NEUTRAL}, Summary(samples=2), "a")
    fitted = Reply({"weights": MIRROR, "filter": FILTER}, Summary(samples=2), "b")
    assert "filter" not in updated(first_phase(FedDiv), {"weights": MIRROR}, [bare])
    shared = updated(first_phase(FedDiv), {"weights": MIRROR}, [bare, fitted])["filter"]
    assert (shared["mixture"] == FILTER["mixture"]).all()


def test_feddiv_relabels_the_confident_and_sets_the_other_flagged_aside():
    site = HandSite(leaning(-5, -5, 5, 0.5), [0, 0, 0, 0], MIRROR, {"train.epochs": 2})
    site.received["filter"], calls = FILTER, spy_on_fit(site)
    reply = site.method(FedDiv).train(site)
    assert calls == [([0, 1, 2], [0, 0, 1], 1)] * 2
    assert reply.summary.samples == 4
    mean = np.mean(1 / (1 + np.exp([-5, -5, 5, 0.5])))
    assert bias_of(site)[0] == pytest.approx(0.2 * 0.5 + 0.8 * mean)


def test_feddiv_trusts_all_of_a_site_with_a_tenth_flagged():
    site = HandSite(leaning(*[-5] * 9, 5), [0] * 10, MIRROR)
    site.received["filter"], calls = FILTER, spy_on_fit(site)
    site.ledger.correct(np.array([0]), np.array([1]))  # from an earlier round
    site.method(FedDiv).train(site)
    assert calls == [([*range(10)], [0] * 10, 1)]


@pytest.mark.parametrize(("debias", "rows"), [(0, [0, 1, 2]), (0.5, [0, 2])])
def test_feddivs_sampler_drops_what_the_debiased_model_disputes(debias, rows):
    """A lean of e^6 to 1 towards class 0 moves the margins by 3."""
    site = HandSite(leaning(-5, -2, 5), [0, 0, 0], MIRROR, {"feddiv.debias": debias})
    site.received["filter"], calls = FILTER, spy_on_fit(site)
    site.stored["bias"] = {"mean": np.exp([0.0, -6])}
    site.method(FedDiv).train(site)
    assert calls[0][0] == rows


def pair_at(round, points, labels, **ours):
    values = {f"fedfixer.{key}": value for key, value in ours.items()}
    site = HandSite(points, labels, MIRROR, values)
    site.round, labels = round, torch.tensor(labels)
    return (
        Pair(site, labels, site.method(FedFixer).options),
        torch.from_numpy(site.points),
        labels,
    )


@pytest.mark.parametrize(
    ("round", "beta", "selecting"), [(2, 0, False), (7, 1, False), (12, 2, True)]
)
def test_fedfixers_schedule(round, beta, selecting):
    pair, *_ = pair_at(round, [[0, 0]], [0])
    assert (pair.beta, pair.selecting, pair.train.lr) == (
        beta,
        selecting,
        1 / (1 + beta),
    )


def test_fedfixers_regulariser_rewards_the_mean_loss_over_all_labels():
    pair, inputs, labels = pair_at(12, leaning(log(3), 0, 0, 0), [0, 0, 0, 1])
    loss = pair.loss(pair.shared, inputs, labels, torch.tensor([1.0, 0, 0, 0]))
    assert loss.item() == pytest.approx(log(4) - 2 * (0.5 * log(4) + 0.5 * log(4 / 3)))


def test_each_of_fedfixers_models_learns_from_the_others_choice():
    pair, inputs, labels = pair_at(12, leaning(-1, 1), [0, 0], steps=1)
    pair.personal.head.weight.data.neg_()
    seen, loss = {}, pair.loss

    def spy(model, inputs, labels, picked):
        seen[model] = picked.tolist()
        return loss(model, inputs, labels, picked)

    pair.loss = spy
    pair.step(inputs, labels)
    assert (seen[pair.personal], seen[pair.shared]) == ([1, 0], [0, 1])


def test_fedfixers_step_on_a_bias():
    """With a point at zero, only the biases learn. The gradient starts at -1/2."""
    pair, inputs, labels = pair_at(0, [[0, 0]], [0], steps=2, pull=0.5)
    pair.step(inputs, labels)

    def error(bias):  # the other class's bias is its opposite
        return 1 - 1 / (1 + np.exp(-2 * bias))

    theta = 0.5 + error(0.5) - 0.5 * 0.5 - 0.001 * 0.5
    assert pair.personal.head.bias[0].item() == pytest.approx(theta)
    assert pair.shared.head.bias[0].item() == pytest.approx(
        theta / 2 + error(theta / 2)
    )


def test_fedfixer_counts_what_it_selected_and_changes_no_label():
    site = HandSite(leaning(-9, -9, 9), [0, 0, 0], MIRROR, {"train.lr": 1e-4})
    site.round = 12
    assert site.method(FedFixer).train(site).summary.samples == 2
    assert (site.ledger.noisy.tolist(), site.ledger.label.tolist()) == ([2], [0, 0, 0])


def test_co_teaching_crosses_the_low_losses():
    losses = [torch.tensor([1.0, 2, 8, 9]), torch.tensor([7.0, 5, 1, 2])]
    assert [loss.item() for loss in robust.crossed(losses, 0.5)] == [8.5, 6]


def test_jointopts_loss():
    logits, shares = torch.tensor([[0.75, 0.25]]).log(), torch.tensor([0.5, 0.5])
    entropy = 0.75 * log(4 / 3) + 0.25 * log(4)
    expected = log(4) + 1.2 * (log(2 / 3) + log(2)) / 2 + 0.8 * entropy
    loss = robust.joint_loss(logits, torch.tensor([[0.0, 1]]), shares)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("learner", ["co-teaching", "jointopt"])
def test_fedclean_admits_what_its_private_learner_agrees_with(learner):
    truth = np.repeat([0, 1], 20)
    given = np.where(np.arange(40) % 5 == 0, 1 - truth, truth)
    values = {
        "fedclean.learner": learner,
        "fedclean.lr": 0.5,
        "fedclean.forget-rate": 0.2,
    }
    site = HandSite(np.eye(2)[truth] * 2, given, head(-np.eye(2)), values)
    method, calls = site.method(FedClean), spy_on_fit(site)
    method.begin_task(site, np.arange(40))
    assert (site.stored["inferred"]["labels"] == truth).all()
    assert method.train(site).summary.samples == 32
    assert (calls[0][0], calls[0][2]) == (np.flatnonzero(given == truth).tolist(), 1)


def test_private_models_start_apart():
    site = HandSite([[1, 1]], [0], MIRROR)
    models = (fresh_model(site.architecture, 2, site.rng, "cpu") for _ in range(2))
    first, second = (training.logits(model, site.points) for model in models)
    assert (first != second).all()


def test_fedcleans_first_correction_takes_the_top_of_the_high_gains():
    site = HandSite(leaning(0.1, 0.2, 8, 8.1, 8.2, 8.3, -9, 9), [0] * 8, MIRROR)
    site.stored["inferred"] = {"labels": np.array([1] * 7 + [0])}
    site.ledger.doubt(np.arange(7))
    site.method(FedClean).correct_by_inferred_labels(site)
    assert site.ledger.clean.tolist() == [4, 5, 7]
    assert site.ledger.label[[4, 5, 7]].tolist() == [1, 1, 0]


@pytest.mark.parametrize(("confidence", "relabelled"), [(0.5, [4, 5]), (0.99, [5])])
def test_fedcleans_second_correction(confidence, relabelled):
    values = {"fedclean.confidence": confidence}
    site = HandSite(leaning(-5, -4, 4.1, 4.3, 4.5, 4.7, 9), [0] * 7, MIRROR, values)
    site.ledger.doubt(np.arange(7))
    site.ledger.decide(np.array([6]), np.array([-1]))
    site.method(FedClean).correct_by_global_labels(site)
    assert site.ledger.clean.tolist() == [0, 1, *relabelled]
    assert np.flatnonzero(site.ledger.label).tolist() == relabelled


def test_the_dimension_by_hand_and_of_a_plane():
    # From 0, 1 and 3, the two neighbours' distances have the ratios 3, 2 and 1.5.
    expected = np.mean(2 / np.log([3, 2, 1.5]))
    assert mean_dimension(np.c_[[0.0, 1, 3]]) == pytest.approx(expected)
    plane = np.random.default_rng(0).random((500, 2)) @ np.eye(2, 5)
    assert mean_dimension(plane) == pytest.approx(2, abs=0.3)
    assert mean_dimension(np.ones((30, 2))) == mean_dimension(np.ones((1, 2))) == 0


@pytest.mark.parametrize(("lid", "level", "changed"), [(0.1, 0, []), (3, 0.5, [6, 7])])
def test_fedcorr_estimates_and_relabels_at_sites_of_high_lid(lid, level, changed):
    site = HandSite(leaning(-5, -5, -5, -5, 2, 3, 4, 5), [0] * 8, MIRROR)
    site.received["lid-mixture"], method = FILTER, site.method(FedCorr)
    fedcorr.notes_of(site).update(lids=np.array([lid]), losses=np.repeat([0.1, 3], 4))
    assert method.estimate(site).records["level"]["value"] == level
    assert np.flatnonzero(site.ledger.label).tolist() == changed
    method.relabel(site)
    assert site.ledger.label.sum() == (4 if level else 0)


def test_fedcorrs_proximal_term_grows_with_the_noise_level():
    moved = []
    for level in (0, 0.1):
        values = {"train.epochs": 2, "fedcorr.mixup": 0}
        site = HandSite([[0, 0]], [0], MIRROR, values)
        fedcorr.notes_of(site)["level"] = np.array(level)
        moved.append(
            site.method(FedCorr).visit(site).records["weights"]["head.bias"][0]
        )
    assert moved[0] - moved[1] == pytest.approx(2 * 5 * 0.1 * 0.5)


def draw(round, count, kept=None):
    return Draw([*"abcde"], count, round, kept or {}, np.random.default_rng)


def test_sites_take_turns_and_fedcorrs_second_stage_has_the_clean_ones():
    for lap in (range(3), range(3, 6)):
        assert sorted(s for i in lap for s in in_turn(draw(i, 2))) == [*"abcde"]
    levels = {"levels": {"a": 0.5, "b": 0.1, "c": 0.0, "d": 0.11}}
    assert fedcorr.among_clean_sites(draw(0, 4, levels)) == ["b", "c"]


def test_the_review_shows_corrections_and_doubts():
    site = HandSite(np.zeros((3, 2)), [0, 0, 0], head(np.zeros((3, 2))))
    site.ledger.correct(np.array([0]), np.array([2]))
    site.ledger.doubt(np.array([1]))
    site.ledger.held[:] = False
    unsure = np.tile([0.4, 0.3, 0.3], (3, 1))
    suggested, _ = site.method(FedDiv).judge(site, np.arange(3), unsure)
    assert suggested.tolist() == [2, NO_CLASS, 0]
