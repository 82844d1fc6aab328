"""The mechanisms of the paper's seven further baselines, on cases worked by hand."""

from dataclasses import replace
from math import e, log, log2, pi, sqrt

import numpy as np
import pytest
import torch
from pytest import approx

from fedrnc.learning import contrastive, models, semi_supervised, training
from fedrnc.learning.adam import Adam
from fedrnc.learning.autoencoders import Stack
from fedrnc.maths.head import NEVER, grow_head
from fedrnc.protocol.messages import Reply
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.catalogue import first_weights
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.continual import cnll
from fedrnc.strategies.continual.af_fcl import flow
from fedrnc.strategies.continual.af_fcl import method as af_fcl
from fedrnc.strategies.continual.fedcbc import method as fedcbc
from fedrnc.strategies.continual.podnet import method as podnet
from fedrnc.strategies.continual.podnet import pod
from fedrnc.strategies.continual.s6 import S6
from fedrnc.strategies.continual.spr import centrality
from fedrnc.strategies.continual.spr.method import SPR
from fedrnc.strategies.continual.target import synthesis
from fedrnc.strategies.continual.target.method import Target
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.sums import Totals
from tests.by_hand import HandSite, head, on_circle

ZEROS = head([[0], [0]])


def rng():
    return np.random.default_rng(0)


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def test_podnet_merges_a_classs_proxies_and_wants_a_margin():
    """Class 0's cosines are 1 and 0, class 1's are 0, and class 2 has no proxy yet."""
    proxies = [[[3, 0], [0, 1]], [[0, 1], [0, -1]], [[0, 0], [0, 0]]]
    weights = {"head.proxies": np.float32(proxies), "head.bias": np.zeros(3, "f4")}
    site = HandSite([[2, 0]], [0], head(np.zeros((3, 2))))
    batch, merged = site.batch(site.model(weights)), e / (e + 1)
    assert batch.logits[0].tolist() == approx([8 * merged, 0, -8])
    assert pod.nca(batch, 0.6) == 0
    loss = pod.nca(batch, 1)
    assert loss.item() == approx(log(1 + e**-8) - 8 * (merged - 1))
    loss.backward()
    assert not batch.model.head.proxies.grad[2].any()


def test_podnet_compares_maps_by_their_sums_along_each_side_alone():
    diagonal, other, corner = (
        tensor([[maps]])
        for maps in ([[1, 0], [0, 1]], [[0, 1], [1, 0]], [[2, 0], [0, 0]])
    )
    assert pod.spatial_distance([diagonal], [other]) == 0
    # (1, 1, 1, 1) / 2 and (1, 0, 1, 0) / sqrt(2) have the cosine 1 / sqrt(2).
    two_stages = pod.spatial_distance([diagonal, diagonal], [other, corner])
    assert two_stages.item() == approx(sqrt(2 - sqrt(2)) / 2)


@pytest.mark.parametrize(
    ("name", "channels"),
    [("cnn", [16, 32, 64]), ("lenet", [6, 16]), ("resnet18", [64, 128, 256, 512])],
)
def test_podnet_sees_every_stage(name, channels):
    model = models.fresh_model(Architecture(model=name, size=16), 2, rng(), "cpu")
    with pod.stage_maps(model) as maps:
        model(torch.zeros(2, 16, 16, 3))
    assert [one.shape[1] for one in maps.values()] == channels


@pytest.mark.parametrize("name", ["cnn", "lenet"])
def test_podnets_features_keep_their_sign(name):
    """After a ReLU they can all be zero, where a cosine's gradient has no bound."""
    settings = build_settings({"method": "podnet", "model.name": name})
    weights = first_weights(settings, architecture := Architecture.of(settings))
    model = models.load_model(architecture, weights, "cpu")
    assert (model.features(torch.zeros(2, 32, 32, 3, dtype=torch.uint8)) < 0).any()


def test_podnets_proxies_start_at_clusters_that_are_large_enough():
    points = on_circle(-1, 0, 1, 90)
    found = sorted(podnet.centres(points, 2, 1, rng()).tolist())
    assert np.array(found) == approx(np.array([[0, 1], [1, 0]]))
    assert podnet.centres(points, 2, 2, rng()) == approx(np.array([[1, 0], [1, 0]]))
    unrelated = podnet.centres(points, 2, 5, rng())
    assert unrelated == approx(podnet.centres(-points, 2, 5, rng()))


def test_the_contrastive_loss_picks_a_views_partner_among_the_others():
    """Centred, the two samples are opposite: a partner has 2, and the two others -2."""
    views = tensor([[3, 1], [1, 1]])
    loss = contrastive.contrast(views, views, temperature=0.5)
    assert loss.item() == approx(log(1 + 2 * e**-4), rel=1e-4)


def test_a_stars_hub_is_the_most_central():
    star = np.zeros((5, 5), bool)
    star[0, 1:] = star[1:, 0] = True
    assert centrality.centrality(star) == approx(np.array([2, 1, 1, 1, 1]) / sqrt(8))


def test_spr_admits_the_samples_that_resemble_most_under_their_label():
    """Cosines are 1 or -1, so each graph is a group of four and a lone sample."""
    points = [[1]] * 4 + [[-1]] + [[-1]] * 4 + [[1]]
    site = HandSite(points, [0] * 5 + [1] * 5, ZEROS)
    site.method(SPR).begin_task(site, np.arange(10))
    assert site.ledger.noisy.tolist() == [4, 9]
    assert site.stored["purity"]["by_row"] == approx([1, 1, 1, 1, 0] * 2, abs=1e-6)


def test_the_largest_class_loses_its_least_pure_sample_unless_a_person_chose_it():
    site = HandSite([[0]] * 6, [0, 0, 0, 1, 1, 1], ZEROS, {"cnll.noisy-share": 0.25})
    site.stored["purity"] = {"by_row": np.float32([0.7, 0.6, 0.9, 0.1, 0, 0])}
    site.ledger.doubt(np.array([4]))
    site.ledger.decide(np.array([5]), np.array([-1]))
    assert sorted(site.method(SPR).remember(site, 3)) == [0, 2, 3]
    assert sorted(site.method(cnll.CNLL).remember(site, 4)) == [0, 2, 3, 4]
    site.ledger.decide(np.array([1]), np.array([0]))
    assert sorted(site.method(SPR).remember(site, 3)) == [1, 2, 3]


def test_cnlls_score_is_the_jensen_shannon_divergence_in_bits():
    scores = cnll.jensen_shannon(np.array([[50, 0], [0, 0], [0, 50]]), np.zeros(3, int))
    even = (log2(4 / 3) + log2(2 / 3) / 2 + 1 / 2) / 2  # the middle is (3/4, 1/4)
    assert scores == approx([0, even, 1], abs=1e-9)


@pytest.mark.parametrize("kind", [cnll.CNLL, S6])
def test_a_warmed_up_model_sets_aside_the_labels_that_it_cannot_fit(kind):
    site = HandSite([[1]] * 5 + [[-1]] * 5, [0, 0, 0, 0, 1, 1, 1, 1, 1, 0], ZEROS)
    site.method(kind).begin_task(site, np.arange(10))
    assert site.ledger.noisy.tolist() == [4, 9]


def test_cnll_refines_a_trusted_label_guesses_another_and_mixes_them():
    """The model says 3/4 for both. The first target is then 7/8 before sharpening."""
    site = HandSite([[1], [1]], [0, 1], head([[log(3)], [0]]))
    loss = semi_supervised.mix_match(
        site.batch(),
        trust=tensor([0.5, 0]),
        shares=tensor([0.5, 0.5]),
        temperature=0.5,
        blend=0.75,
        unlabelled_weight=3,
    )
    refined, guessed = 49 / 50, 9 / 10
    first, second = 0.75 * refined + 0.25 * guessed, 0.25 * refined + 0.75 * guessed
    labelled = first * log(4 / 3) + (1 - first) * log(4)
    prior = (log(2 / 3) + log(2)) / 2
    assert loss.item() == approx(labelled + 3 * (second - 0.75) ** 2 + prior)


def test_s6_tunes_on_a_noisy_samples_guess_only_where_that_is_sure():
    """The errors are 1/2 for the clean sample, and 1/10 for the guess of 9/10."""
    site = HandSite(
        [[0], [2], [1]], [0, 1, 1], head([[log(3)], [0]]), {"s6.tune-lr": 1}
    )
    site.ledger.doubt(np.array([1, 2]))
    tuned = site.method(S6).tune(site, site.global_model()).records["classifier"]
    assert tuned["head.bias"][0] == approx((1 / 2 + 1 / 10) / 3)
    assert tuned["head.weight"][0] == approx(log(3) + 2 / 10 / 3)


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


def constant(outputs, mean=0):
    """Autoencoders of two features, which rebuild anything as these outputs."""
    shapes = {"encoder": (3, 1), "code": (2, 2), "decoder": (2, 1), "output": (2, 2)}
    layers = {k: np.zeros((len(outputs), *s), np.float32) for k, s in shapes.items()}
    layers["output"][:, -1], layers["code"][:, -1, 0] = outputs, mean
    return layers


def test_synthetic_images_leave_the_running_statistics_alone():
    norm, images = torch.nn.BatchNorm2d(1), torch.tensor([1.0, 3]).view(2, 1, 1, 1)
    outputs = synthesis.untracked(norm, images)
    assert outputs.flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)
    assert norm.running_mean == 0
    norm(images)
    assert norm.running_mean == pytest.approx(0.2)


def test_fedcbc_predicts_the_class_whose_autoencoder_has_the_lowest_loss():
    """The feature is scaled to (1, 1). A code's mean of 2 has a KL of 2."""
    layers = constant([[1, 1], [1, -1], [1, 1]], mean=[2, 0, 0])
    classifier = {f"head.{name}": layer for name, layer in layers.items()}
    classifier["head.bias"] = np.float32([0, 0, NEVER])
    site = HandSite([[7, 7]], [0], head(np.ones((3, 2))))
    model = site.model(final_weights(site.received | {"classifier": classifier}))
    assert site.logits(model, np.arange(1))[0] == approx([-0.5 * 2, -4, NEVER])


def test_fedcbc_fuses_by_what_models_generate_and_not_by_their_weights():
    """Scaled, class 0's teachers generate (1, 1) and (1, -1). Class 1 has one."""
    values = {"fedcbc.hidden": 1, "fedcbc.code": 1, "fedcbc.steps": 150}
    site = HandSite([[0, 0]], [0], head(np.zeros((3, 2))), values | {"fedcbc.lr": 0.05})
    sent = [
        constant([[2, 2], [3, 4]]) | {"classes": np.array([0, 1])},
        constant([[1, -1]]) | {"classes": np.array([0])},
        constant([[5, 5]]) | {"classes": np.array([3])},  # there is no such class
        constant([[5, 5]]) | {"classes": np.array([1, 2])},  # one lacks its model
    ]
    totals = Totals({}, 0, [Reply({"autoencoders": record}) for record in sent])
    server = Server(
        site.received | fedcbc.gather(site.received, totals), 0, rng(), "cpu"
    )
    fused = site.method(fedcbc.FedCBC).fuse(server)["classifier"]
    stack = Stack.of(fedcbc.layers_of(fused, np.arange(2)), "cpu")
    made = stack.generate(1, rng())[:, 0].numpy()
    assert made == approx(np.array([[1, 0], [3, 4]]), abs=0.1)  # the mean is (1.5, 0.5)
    assert fused["head.bias"].tolist() == [0, 0, NEVER]
    assert server.work == 150 * 32 * 2


@pytest.mark.parametrize(("private", "classes"), [(False, [0, 1]), (True, [0])])
def test_fedcbc_sends_no_generator_of_a_few_own_images(private, classes):
    points, values = on_circle(*range(9)), {"fedcbc.steps": 1}
    site = HandSite(points, [0] * 5 + [1] * 4, head(np.zeros((2, 2))), values, private)
    sent = site.method(fedcbc.FedCBC).fit_own_classes(site).records["autoencoders"]
    assert sent["classes"].tolist() == classes
    assert len(sent["decoder"]) == len(classes)


def test_af_fcl_weighs_a_memory_by_its_density_among_the_sites_own():
    """The site's class 0 has mean 3 and variance 4, and it has no class 1."""
    weights = af_fcl.credibility(
        latents=tensor([[3], [7], [7]]),
        classes=torch.tensor([0, 0, 1]),
        own=tensor([[1], [5]]),
        labels=torch.tensor([0, 0]),
        usual=tensor(0.3),
    )
    peak = 1 / sqrt(2 * pi * 4)
    assert weights.tolist() == approx([peak, peak * e**-2, 0.3])


def test_the_flow_has_an_inverse_and_knows_its_determinant():
    torch.manual_seed(0)
    network, labels = flow.Flow(5, 4, classes=2), torch.tensor([1])
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    point = torch.randn(1, 5)
    latent, stretch = network(point, labels)
    assert torch.allclose(network.inverse(latent, labels), point, atol=1e-4)
    assert not torch.allclose(network(point, labels - 1)[0], latent, atol=1e-2)
    slopes = torch.autograd.functional.jacobian(lambda x: network(x, labels)[0], point)
    assert stretch.item() == approx(slopes.view(5, 5).slogdet()[1].item(), abs=1e-4)


def test_af_fcl_keeps_its_flow_as_classes_are_added():
    site = HandSite([[0, 0]], [0], head(np.zeros((2, 2))))
    method, server = site.method(af_fcl.AFFCL), Server(site.received, 0, rng(), "cpu")
    first = method.grow_flow(server)["flow"]
    records = {"weights": grow_head(site.received["weights"], 3), "flow": first}
    grown = method.grow_flow(replace(server, records=records))["flow"]
    assert all((grown[key][: len(old)] == old).all() for key, old in first.items())
    assert len(grown["couplings.0.by_class"]) == 3


def test_our_adam_is_pytorchs():
    site, found = HandSite([[1], [2]], [0, 1], ZEROS, {"train.epochs": 3}), []
    for kind in (Adam, torch.optim.Adam):
        model = site.global_model()
        optimizer = kind(model.parameters(), 0.1)
        site.fit(model, np.arange(2), np.arange(2), optimizer=optimizer)
        found.append(training.logits(model, site.points))
    assert found[0] == approx(found[1], abs=1e-6)
    assert np.abs(found[0]).min() > 0.01
