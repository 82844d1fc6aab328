"""The survey's ten other methods: their defining steps, worked by hand."""

from dataclasses import replace
from functools import partial
from math import e, exp, log

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from fedrnc.base.errors import UserError
from fedrnc.learning import models, semi_supervised
from fedrnc.maths.mixture import chance_of_clean, high_group
from fedrnc.protocol.messages import Reply, Summary
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.sums import Totals
from fedrnc.strategies.one_task import arfl, dividemix, fednoro, fedrn, mr
from fedrnc.strategies.one_task.arfl import ARFL
from fedrnc.strategies.one_task.cores2 import Cores2
from fedrnc.strategies.one_task.dividemix import DivideMix
from fedrnc.strategies.one_task.fedbeat import method as fedbeat
from fedrnc.strategies.one_task.fedbeat import transitions
from fedrnc.strategies.one_task.fedbeat.method import FedBeat
from fedrnc.strategies.one_task.fedelc import FedELC
from fedrnc.strategies.one_task.fednoro import FedNoRo
from fedrnc.strategies.one_task.fedrn import FedRN
from fedrnc.strategies.one_task.jointopt import JointOpt, soft_labels
from fedrnc.strategies.one_task.mr import MR
from fedrnc.strategies.one_task.rofl import centroids
from fedrnc.strategies.one_task.rofl.method import Guide, RoFL
from tests.by_hand import MIRROR, HandSite, head, leaning, spy_on_fit, updated

ZEROS = head(np.zeros((2, 2)))
FLIPPED = head([[0, 1], [1, 0]])
STILL = {"train.lr": 1e-9}


def method(kind, values=None):
    return HandSite([[0, 0]], [0], MIRROR, values).method(kind)


def phase(kind, name, values=None):
    return next(one for one in method(kind, values).phases() if one.name == name)


def reply(site, bias, samples=1, loss=None, **records):
    """From a site whose model differs from zeros in its first bias alone."""
    weights = head(np.zeros((2, 2)), [bias, 0])
    return Reply(
        {"weights": weights, **records}, Summary(samples=samples, loss=loss), site
    )


def bias_in(records):
    return records["weights"]["head.bias"][0]


def whole_batch(site):
    return replace(site.batch(), rows=torch.arange(len(site.points)))


def test_the_chance_of_being_clean_falls_with_the_loss():
    losses = np.array([0, 1, 2, 3, 4, 6, 7, 8, 9, 10, np.inf])
    chances = chance_of_clean(losses)
    assert chances[[0, 9, 10]].tolist() == [1, 0, 0]
    assert 0.5 < chances[4] < 1 and chances[4] + chances[5] == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize("points", [[[1.0, 2]], [[1.0, 2]] * 3])
def test_sites_that_do_not_differ_have_no_high_group(points):
    assert not high_group(np.array(points)).any()


def test_fednoro_sends_its_mean_loss_under_each_label():
    site = HandSite(leaning(0, log(3)), [0, 0], MIRROR)
    sent = fednoro.send_losses(site).records["losses"]
    assert sent["means"] == pytest.approx([(log(2) + log(4)) / 2, 0])
    assert sent["present"].tolist() == [True, False]
    site.own_data = True  # two images are too few to speak of
    assert not fednoro.send_losses(site).records["losses"]["present"].any()


def test_fednoro_scales_each_class_and_tells_a_site_its_own_verdict():
    """Unscaled, the first class alone would split the sites, and `e` would be low."""
    losses = {
        "a": [100, 1, 1],
        "b": [200, 1, 1],
        "c": [100, 2, 2],
        "d": [200, 2, 2],
        "e": [0, 2, 2],
    }
    replies = [
        Reply(
            {"losses": {"means": np.float64(v), "present": np.array(v) > 0}}, site=site
        )
        for site, v in losses.items()
    ]
    records = updated(phase(FedNoRo, "split"), {}, replies)
    told = [phase(FedNoRo, "robust").addressed(records, site) for site in "abcdez"]
    assert told == [{"verdict": {"noisy": noisy}} for noisy in (0, 0, 1, 1, 1, 1)]


@pytest.mark.parametrize("kind", [FedNoRo, FedELC])
def test_a_noisy_site_counts_by_its_distance_to_the_nearest_clean_one(kind):
    noisy = {site: np.array(site in "cd") for site in "abcd"}
    replies = [reply("a", 0), reply("b", 1), reply("c", 2, 2), reply("d", 5)]
    combine, records = (
        partial(updated, phase(kind, "robust")),
        {"weights": ZEROS, "noisy": noisy},
    )
    shares = [1, 1, 2 * exp(-1 / 4), exp(-1)]
    expected = np.average([0, 1, 2, 5], weights=shares)
    assert bias_in(combine(records, replies)) == pytest.approx(expected)
    assert bias_in(combine(records, replies[2:])) == pytest.approx(3)  # none is clean


@pytest.mark.parametrize(
    ("noisy", "round", "part"),
    [(False, 4, 0), (True, 4, 0.8), (True, 2, 0.8 / e**1.25)],
)
def test_fednoro_adjusts_logits_and_a_noisy_site_distils(noisy, round, part):
    """With the counts 1 and 0, the prior halves the odds of class 1, from 4 to 2."""
    site = HandSite(leaning(log(4)), [0], MIRROR, {"train.rounds": 10})
    site.received["verdict"], site.round = {"noisy": np.array(noisy)}, round
    teacher = expit(-log(4) / 0.8)
    slope = 1 / 3 - (1 - part) - part * teacher
    assert bias_in(site.method(FedNoRo).train(site).records) == pytest.approx(-slope)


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


def test_fedbeat_fits_a_gaussian_to_the_sites_updates():
    def sent(site, bias, samples):
        squares = head(np.zeros((2, 2)), [(bias - 1) ** 2, 0])
        return reply(site, bias, samples, squares=squares)

    old = {"weights": head(np.zeros((2, 2)), [1, 0])}
    new = updated(phase(FedBeat, "spread"), old, [sent("a", 0, 4), sent("b", 5, 1)])
    assert bias_in(new) == 1 and new["deviations"]["head.bias"].tolist() == [2, 0]
    site = HandSite([[0, 0]], [0], old["weights"])
    squares = fedbeat.send_squares(site).records["squares"]["head.bias"]
    assert squares == pytest.approx([expit(-1) ** 2] * 2)


@pytest.mark.parametrize(("deviation", "guesses"), [(0, [1, -1, 0]), (1e4, [-1] * 3)])
def test_fedbeat_guesses_where_the_drawn_models_are_sure(deviation, guesses):
    site = HandSite(leaning(1, 0.5, -1), [0, 0, 1], MIRROR, {"fedbeat.models": 200})
    site.received["deviations"] = head(np.zeros((2, 2)), [deviation] * 2)
    assert site.method(FedBeat).guesses(site).tolist() == guesses


def test_fedbeat_learns_a_matrix_for_each_image_and_trains_through_it():
    """Class 1 is labelled 0 where its first number is high, and nowhere else."""
    values = {"train.epochs": 150, "fedbeat.lr": 0.05}
    site = HandSite([[5, 9], [-5, 9]], [0, 1], MIRROR, values)
    first = transitions.first_weights(MIRROR, site.rng)
    site.received |= {"transitions": first, "deviations": ZEROS}
    site.received |= site.method(FedBeat).estimate(site).records
    network, batch = fedbeat.network_of(site), whole_batch(site)
    rows = [network.rows(network(batch.inputs), torch.tensor([c, c])) for c in (0, 1)]
    matrices = torch.stack(rows, dim=1).softmax(dim=2).detach()
    expected = [[[2 / 3, 1 / 3], [1, 0]], [[2 / 3, 1 / 3], [0, 1]]]
    assert matrices.numpy() == pytest.approx(np.array(expected), abs=0.01)

    even = replace(batch, logits=torch.zeros(2, 2))
    loss = site.method(FedBeat).loss(site)(even)
    assert loss.item() == pytest.approx(-log(5 / 6 * 2 / 3) / 2, abs=0.01)
    site.ledger.decide(np.array([0]), np.array([0]))
    loss = site.method(FedBeat).loss(site)(even)
    assert loss.item() == pytest.approx(-log(1 / 2 * 2 / 3) / 2, abs=0.01)


def test_fedbeat_says_when_it_learned_no_matrix_and_refuses_many_classes(said):
    rng = np.random.default_rng(0)
    records = {"transitions": transitions.first_weights(MIRROR, rng)}
    fedbeat.check_learned(Server(records, 0, rng, "cpu"))
    assert "no prediction reached fedbeat.confidence" in said()
    with pytest.raises(UserError, match="limit of 500 classes"):
        fedbeat.check_classes(Server({"weights": head([[0]] * 501)}, 0, rng, "cpu"))


def test_a_centroid_moves_by_its_squared_cosine_to_the_batch():
    old = torch.tensor([[5.0, 0], [0, 1]])
    new = centroids.moved(old, torch.tensor([[2.0, 4], [4, 4]]), torch.tensor([0, 0]))
    assert new.numpy() == pytest.approx(np.array([[5 - 2 * 0.36, 4 * 0.36], [0, 1]]))


@pytest.mark.parametrize(("round", "second"), [(5, 0), (9, 1)])
def test_rofl_trusts_a_small_loss_that_its_centroid_confirms(round, second):
    """The first is trusted, the second is nearer class 1, and the third dropped."""
    values = {"train.rounds": 10, "rofl.warm-up": 0.8, "rofl.forget-rate": 0.3}
    site = HandSite([[3, 0], [0, 1], [0, 5]], [0, 0, 0], MIRROR, values)
    site.round = round
    guide = Guide(site.method(RoFL), site, np.arange(3), np.eye(2, dtype="f4"))
    loss = guide.loss(whole_batch(site))
    sure = expit([3, 1])
    entropy = -(sure * np.log(sure) + (1 - sure) * np.log(1 - sure)).mean()
    fit = -log(sure[0] * (sure[1] if second else 1 - sure[1])) / 2
    pull = min((round + 1) / 8, 1) * (2**2 / 2) / 2
    assert loss.item() == pytest.approx(fit + pull + 0.8 * entropy)
    assert guide.used.tolist() == [0, second, -1]


def test_rofl_averages_centroids_by_their_cosine_to_the_last():
    shared = {"means": np.float32([[1, 0], [0, 0]])}
    site = HandSite([[3, 4]], [0], MIRROR, STILL)
    site.received["centroids"] = shared
    first = site.method(RoFL).train(site)
    own = np.array([1 + 2 * 0.36, 4 * 0.36])
    cosine = own[0] / np.linalg.norm(own)
    assert first.records["centroids"]["cosines"] == pytest.approx([cosine, 0])
    other = {"means": np.float32([[2, 0], [0, 7]]), "cosines": np.float32([1, 1])}
    replies = [first, reply("b", 0, centroids=other)]
    new = updated(phase(RoFL, "train"), site.received, replies)["centroids"]["means"]
    assert new == pytest.approx(
        np.array([(cosine * own + [2, 0]) / (cosine + 1), [0, 7]])
    )


def test_rofl_sends_no_centroid_of_a_few_own_images():
    site = HandSite([[1, 0]] * 5 + [[0, 1]], [0] * 5 + [1], MIRROR, private=True)
    sent = site.method(RoFL).train(site).records["centroids"]
    assert sent["means"].tolist() == [[1, 0], [0, 0]]
    assert sent["cosines"].tolist() == [1, 0]


def test_arfls_shares_add_up_and_the_worst_is_zero():
    shares = arfl.shares_of(np.array([10.0, 10, 20]), np.array([9.0, 1, 2]), 40)
    assert shares == pytest.approx([0, 10 * 2 / 40, 20 * 1 / 40])  # η is 3


def test_arfl_ranks_a_rounds_sites_among_all_and_skips_a_round_of_zeros():
    combine, records = partial(updated, phase(ARFL, "train")), {"weights": ZEROS}
    records |= combine(records, [reply("a", 8, 10, 1), reply("b", 0, 10, 2)])
    assert bias_in(records) == 8 * 0.75  # η is 2.5
    records |= combine(records, [reply("c", 99, 10, 9), reply("d", 99, 0)])
    assert bias_in(records) == 6 and [*records["latest"]] == ["a", "b", "c"]


def test_wild_values_neither_stop_arfl_nor_overflow_fednoro():
    replies = [reply("a", 8, 10, -1e20), reply("b", 0, 10, 1)]
    assert bias_in(updated(phase(ARFL, "train"), {"weights": ZEROS}, replies)) == 6
    records = {"weights": ZEROS, "noisy": {"b": np.array(False)}}
    new = updated(phase(FedNoRo, "robust"), records, [reply("a", 1e30), reply("b", 0)])
    assert bias_in(new) == pytest.approx(1e30 / (1 + e))
    present = np.ones(1, bool)
    wild = [
        Reply({"losses": {"means": np.array([x]), "present": present}}, site=site)
        for site, x in (("a", 1e308), ("b", -1e308))
    ]
    assert updated(phase(FedNoRo, "split"), {}, wild) == {"noisy": {"a": 1, "b": 0}}


def test_jointopt_makes_a_label_the_mean_of_its_predictions_after_the_warm_up():
    values = STILL | {"train.rounds": 8, "jointopt.first-step": 0.5}
    site = HandSite(leaning(1, 1), [0, 0], MIRROR, values)
    site.ledger.decide(np.array([1]), np.array([0]))
    found = []
    for site.round, chance in enumerate([0.5, 0.9, 0.7]):
        site.received["weights"] = head(np.eye(2) * logit(chance))
        site.method(JointOpt).fit_labels(site)
        found.append(soft_labels(site)[:, 1])
    expected = np.array([[0, 0], [0.9, 0], [0.8, 0]])
    assert np.array(found) == pytest.approx(expected, abs=1e-3)
    assert site.ledger.label.tolist() == [1, 0]
    loss = site.method(JointOpt).loss(site)(whole_batch(site))
    assert loss.item() == pytest.approx(
        -(0.8 * log(0.7) + 1.2 * log(0.3)) / 2, abs=1e-3
    )


def test_jointopts_second_step_begins_with_new_labels_and_a_new_model():
    phases = method(JointOpt, {"train.rounds": 320}).phases()
    assert [one.rounds for one in phases] == [200, 1, 1, 120]
    server = Server({"weights": MIRROR}, 0, np.random.default_rng(0), "cpu")
    assert np.abs(phases[2].alone(server)["weights"]["head.weight"]).max() < 0.1
    phases[1].step(late := HandSite(leaning(log(3)), [0], MIRROR))
    assert soft_labels(late)[0] == pytest.approx([0.25, 0.75])


def test_each_of_dividemixs_networks_gets_the_others_split(monkeypatch):
    site = HandSite(leaning(5, 5.1, -5, -5.1), [1] * 4, MIRROR)
    site.received["peer"], got = FLIPPED, []
    monkeypatch.setattr(
        semi_supervised,
        "mix_matching",
        lambda trust, known, rng, mixup, peer, **_: got.append((trust, peer.argmax(1))),
    )
    spy_on_fit(site)
    sent = site.method(DivideMix).train(site).records
    for (trust, guesses), expected in zip(
        got, ([0, 0, 1, 1], [1, 1, 0, 0]), strict=True
    ):
        assert trust.tolist() == guesses.tolist() == expected
    np.testing.assert_equal(sent, {"weights": MIRROR, "peer": FLIPPED})
    joined = dividemix.join_heads(Server(sent, 0, site.rng, "cpu"))["classifier"]
    assert joined["head.weight"].tolist() == [[0.5, 0.5]] * 2


def test_a_guess_without_a_label_is_half_the_peers():
    site = HandSite(leaning(0, 0), [0, 0], MIRROR)
    loss = semi_supervised.mix_matching(
        torch.tensor([1.0, 0]),
        torch.tensor([True, True]),
        site.rng,
        0,
        torch.tensor([[0.0, 1], [0, 1]]),
        temperature=0.5,
        unlabelled_weight=10,
    )
    # The second target is (1/4, 3/4), which is sharpened to (0.1, 0.9).
    assert loss(whole_batch(site)).item() == pytest.approx(log(2) + 10 * 0.4**2)


@pytest.mark.parametrize(("round", "kept"), [(4, 2), (6, 1)])
def test_cores2_sieves_after_its_warm_up_and_rewards_confidence(round, kept):
    site = HandSite(leaning(log(3), log(3)), [1, 0], MIRROR, {"cores2.warm-up": 5})
    site.round, beta = round, 2 * (round - 1) / 5
    sent = site.method(Cores2).train(site)
    slope = 0.25 - (kept - 1) / 2 - beta * (0.25 - 0.5)
    assert bias_in(sent.records) == pytest.approx(-slope / (1 + beta))
    assert sent.summary.samples == len(site.ledger.clean) == kept


def test_local_cores2_picks_by_a_private_model_that_stays():
    values = {"cores2.form": "local", "cores2.warm-up": 1}
    site = HandSite(leaning(log(3), log(3)), [1, 0], MIRROR, values)
    site.round, site.stored["private"] = 5, FLIPPED
    sent = site.method(Cores2).train(site)
    assert site.ledger.clean.tolist() == [1] and [*sent.records] == ["weights"]
    assert bias_in(sent.records) == pytest.approx(0.75)  # by plain cross-entropy
    assert site.stored["private"]["head.bias"][0] == pytest.approx((0.25 + 0.5) / 3)


@pytest.mark.parametrize(
    ("counts", "last"), [([6, 2, 0, 9, 9], 2), ([6, 2, 0, 0, 0], 99), ([0] * 5, 99)]
)
def test_mr_cuts_where_the_losses_are_most_like_the_clean_ones(counts, last):
    records = {"reference": {"counts": np.pad([3, 1], (0, 98))}}
    totals = Totals({"losses": {"counts": np.pad(counts, (0, 95))}}, 0, [])
    assert mr.choose_cut_off(records, totals)["cut-off"]["bin"] == last


def test_mr_sends_a_histogram_and_drops_what_is_over_the_cut_off():
    site = HandSite(leaning(-9, 0, 99), [0, 0, 0], ZEROS)
    site.received |= {"benchmark": MIRROR, "cut-off": {"bin": np.array(2)}}
    counts = mr.send_losses(site).records["losses"]["counts"]
    assert np.flatnonzero(counts).tolist() == [0, 2, 99] and counts.sum() == 3
    calls = spy_on_fit(site)
    site.method(MR).train(site)
    assert calls == [([0, 1], [0, 0], 0)]


def test_mrs_own_model_is_checked_on_images_that_it_did_not_learn():
    clean = np.eye(100, dtype="f4"), np.arange(100) % 2  # it can only memorise these
    site = HandSite([[0]], [0], head(np.zeros((2, 100))), {"train.lr": 20})
    server = Server(site.received, 0, site.rng, "cpu", clean=lambda share: clean)
    stored = site.method(MR).train_benchmark(server)
    assert [*stored] == ["benchmark", "reference"] and server.work == 20 * 77
    model = models.load_model(site.architecture, stored["benchmark"], "cpu")
    unlearned = np.sort(mr.bins_of(model, *clean))[77:]
    expected = np.bincount(unlearned, minlength=100)
    assert (
        stored["reference"]["counts"].tolist() == expected.tolist() != [23] + [0] * 99
    )


def test_fedrn_sends_the_latest_models_of_accurate_and_similar_sites():
    def sent(site, bias, accuracy, output):
        profile = {"accuracy": np.array(accuracy), "output": np.float32(output)}
        return reply(site, bias, profile=profile)

    picked, records = phase(FedRN, "picked"), {"weights": ZEROS}
    assert picked.addressed(records, "a") == {}
    first = [sent("a", 1, 0.5, [1, 0]), sent("b", 2, 0.1, [1, 0])]
    records |= updated(picked, records, first)
    later = [sent("b", 3, 0.9, [0, 1]), sent("c", 4, 0.8, [0.6, 0.8])]
    records |= updated(picked, records, [*later, sent("d", 5, 0.5, [0.8, 0.6])])
    assert bias_in(records) == 4
    for site, biases, scores in [
        ("a", [4, 3], [0.5, (0.75 + 0.6) / 2, 0.5]),
        ("new", [3, 4], [0.5, 0.5, 0.375]),
    ]:
        got = picked.addressed(records, site)
        assert got["neighbours"]["head.bias"][:, 0].tolist() == biases
        assert got["scores"]["values"] == pytest.approx(scores)
    got = phase(FedRN, "picked", {"federation.without": "c"}).addressed(records, "a")
    assert got["neighbours"]["head.bias"][:, 0].tolist() == [3, 5]


def test_fedrns_accuracy_is_over_all_of_a_sites_labels():
    site = HandSite(leaning(5, 5.1, -5, -5.1), [1] * 4, MIRROR, STILL)
    site.received |= {"neighbours": {}, "scores": {"values": np.ones(1)}}
    site.encode = lambda images: np.float32(leaning(log(3)))
    sent = site.method(FedRN).train(site)
    assert (sent.summary.samples, sent.records["profile"]["accuracy"]) == (2, 0.5)
    assert sent.records["profile"]["output"] == pytest.approx([0.25, 0.75])


def test_fedrn_tunes_neighbours_on_its_own_choice_and_averages_by_score():
    site = HandSite(leaning(5, 5.1, -5, -5.1), [1] * 4, ZEROS)
    site.stored["own"], calls = MIRROR, spy_on_fit(site)
    site.received["neighbours"] = {key: value[None] for key, value in FLIPPED.items()}
    site.received["scores"] = {"values": np.array([0.2, 0.6])}
    chances = fedrn.chances_with_neighbours(site, np.arange(4))
    assert chances == pytest.approx([0.25, 0.25, 0.75, 0.75])
    assert calls == [([0, 1], [1, 1], 0)]
