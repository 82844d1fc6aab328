"""The search for classes that nobody has named, on clouds of features."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.site.store.clusters import Clusters
from fedrnc.strategies.fedrnc.sums import FedRNCSums
from fedrnc.strategies.fedrnc.sums.blur import EACH_IMAGE, Blur
from fedrnc.strategies.fedrnc.sums.discovery import at_site, phases
from fedrnc.strategies.interface.sums import add_up, downweighted
from tests.clouds import fit, predict, sums_site

KNOWN, WOLF, WIDTH = 6, 6, 96


def features_of(truth, seed=0):
    centres = np.random.default_rng(99).normal(size=(KNOWN + 1, WIDTH))
    noise = np.random.default_rng(seed).normal(size=(len(truth), WIDTH))
    return np.float32(3 + centres[truth] + noise)


def federation(hosts, wolves=8, count=3, each=25, cameras=0, values=None):
    """Sites that each have all known classes, and file some wolves under `hosts`."""
    sites = []
    for number in range(count):
        rng = np.random.default_rng(number)
        truth = np.append(np.arange(KNOWN).repeat(each), np.full(wolves, WOLF))
        labels = np.where(truth == WOLF, rng.choice(hosts, len(truth)), truth)
        features = features_of(truth, number) + cameras * rng.normal(size=WIDTH)
        sites.append(sums_site(features, labels, KNOWN + 1, values, private=True))
        sites[-1].truth, sites[-1].secret = truth, bytes([number])
    return sites


def first_candidate(sites):
    """Its recall and purity, and what the first site knows of all candidates."""
    found = [Clusters.among(site.stored) for site in sites]
    pairs = zip(sites, found, strict=True)
    truth = np.concatenate([s.truth[c.rows[c.places == 0]] for s, c in pairs])
    wolves = sum((site.truth == WOLF).sum() for site in sites)
    return (truth == WOLF).sum() / wolves, np.mean(truth == WOLF), found[0]


@pytest.mark.parametrize(
    ("hosts", "changes", "scattered"),
    [
        ([0, 1, 2], {}, True),
        ([0, 1, 2], {"cameras": 1.5}, True),
        ([0, 1, 2], {"wolves": 5, "count": 10, "each": 6}, True),
        ([NO_CLASS], {}, True),
        ([0], {}, False),
    ],
    ids=["scattered", "cameras", "five at each of ten", "unlabelled", "one label"],
)
def test_the_hidden_class_is_the_first_candidate(hosts, changes, scattered):
    fit(sites := federation(hosts, **changes))
    recall, purity, found = first_candidate(sites)
    assert recall >= 0.9 and purity >= 0.9
    assert (found.scattered[0], found.other_sites[0]) == (scattered, len(sites) - 1)


@pytest.mark.parametrize("cameras", [0, 1.5])
def test_with_nothing_hidden_no_candidate_is_scattered(cameras):
    fit(sites := federation([0], wolves=0, cameras=cameras))
    found = Clusters.among(sites[0].stored)
    assert len(found.scattered) <= 3 and not found.scattered.any()


def name_wolves(site):
    wolves = np.flatnonzero(site.truth == WOLF)
    site.ledger.decide(wolves, np.full(len(wolves), WOLF))


@pytest.mark.parametrize("hosts", [[0, 1, 2], [0], [NO_CLASS]])
def test_a_name_from_one_site_is_proposed_at_the_others_and_learned(hosts):
    sites = federation(hosts)
    name_wolves(sites[0])
    records, _ = fit(sites)
    for site in sites[1:]:
        method, labelled = site.method(FedRNCSums), site.ledger.given != NO_CLASS
        for rows, judge in (labelled, method.judge), (~labelled, method.propose):
            if len(rows := np.flatnonzero(rows)):
                found, _ = judge(site, rows, predict(records, site.points[rows]))
                assert np.array_equal(found == WOLF, site.truth[rows] == WOLF)
        assert not Clusters.among(site.stored).scattered.any()
    new = predict(records, features_of(np.full(200, WOLF), seed=77))
    assert np.mean(new.argmax(axis=1) == WOLF) > 0.95


@pytest.mark.parametrize("rows", [np.arange(0, 150, 25), np.arange(25)])
def test_a_name_for_unlike_images_or_for_a_known_class_does_not_spread(rows):
    sites = federation([0], wolves=0)
    sites[0].ledger.decide(rows, np.full(len(rows), WOLF))
    fit(sites)
    assert not any(len(site.stored["named"].get("rows", ())) for site in sites)


def judged_wolves(site, probabilities):
    rows = np.flatnonzero(site.truth == WOLF)
    return site.method(FedRNCSums).judge(site, rows, probabilities(site.points[rows]))


def test_a_name_is_proposed_for_images_whose_label_the_model_lacks():
    *sites, last = federation([0, 1, 2])
    labels = np.append(last.ledger.given[:-2], [KNOWN + 1] * 2)
    rare = sums_site(last.points, labels, KNOWN + 2, private=True)
    sites = [
        sums_site(s.points, s.ledger.given, KNOWN + 2, private=True) for s in sites
    ]
    rare.truth = sites[0].truth = last.truth
    name_wolves(sites[0])
    records, _ = fit([*sites, rare])
    found, scores = judged_wolves(rare, partial(predict, records))
    assert (found == WOLF).all() and (scores > 0.9).all()


def test_a_model_that_learned_a_proposed_name_has_no_say_in_its_score():
    sites = federation([0, 1, 2])
    name_wolves(sites[0])
    records, _ = fit(sites)
    _, scores = judged_wolves(sites[1], partial(predict, records))
    _, blind = judged_wolves(sites[1], lambda x: np.full((len(x), KNOWN + 1), 1 / 7))
    assert np.allclose(scores, blind)


def test_a_site_that_is_held_to_its_share_counts_among_the_others():
    sites = federation([0, 1, 2], count=2)
    for _ in exchanges(sites, weights=[0.3, 1]):
        pass
    for site in sites:
        at_site.adopt(site)
        assert Clusters.among(site.stored).other_sites[0] == 1


def exchanges(sites, weights=None):
    """Yield each reply of the search."""
    records = {"weights": sites[0].received["weights"]}
    for phase in phases.PHASES:
        for _ in range(phase.rounds * (not phase.until(records))):
            for site in sites:
                site.received = {n: records[n] for n in ("weights", *phase.receives)}
            yield from (replies := [*map(phase.step, sites)])
            pairs = zip(replies, weights or [1] * len(sites), strict=True)
            replies = [downweighted(reply, phase.sums, w) for reply, w in pairs]
            records |= phase.update(records, add_up(phase.sends, records, replies))
    for site in sites:
        site.received = records


def test_no_sum_rests_on_fewer_images_than_the_minimum():
    sites = federation([0, 1, 2], values={"fedrnc.min-samples": 6})
    sites += federation([0, 1, 2], 4, 1, values={"fedrnc.min-samples": 6})
    sent = [reply.records for reply in exchanges(sites) if "members" in reply.records]
    assert len(sent) == 4 * len(sites)
    for records in sent:
        sizes = records["members"]["sizes"]
        assert ((sizes == 0) | (sizes >= 6)).all()
        assert not records["clusters"]["sums"][sizes == 0].any()
    fit(sites)
    assert first_candidate(sites[-1:])[0] == 1  # a site with too few still sees its own


@given(st.lists(st.integers(0, 24), min_size=1, max_size=3), st.integers(0, 999))
def test_any_small_federation_gets_through_the_search_with_finite_sums(sizes, seed):
    rng, sites = np.random.default_rng(seed), []
    for size in sizes:
        truth = rng.integers(3, size=size)
        labels = np.where(rng.random(size) < 0.7, truth, rng.integers(-1, 3, size))
        copies = rng.integers(max(size - seed % 4 * 6, 1), size=size)
        site = sums_site(features_of(truth, seed)[copies], labels, 4, private=True)
        site.ledger.decide(np.arange(size)[: seed % 7], np.full(min(size, seed % 7), 3))
        site.groups = copies.__getitem__
        sites.append(site)
    for reply in exchanges(sites):
        arrays = [a for record in reply.records.values() for a in record.values()]
        assert all(np.isfinite(array).all() for array in arrays)


def test_no_choice_of_sets_gives_an_image_without_noise():
    features = features_of(np.zeros(40, int))
    blur = Blur.of(b"secret", features, np.zeros(40, int), 1)
    rng = np.random.default_rng(0)
    sets = (rng.choice(np.arange(1, 40), 3, False) for _ in range(200))
    left = [blur.on_set(features[[0, *s]]) - blur.on_set(features[s]) for s in sets]
    assert np.square(left).sum(axis=1).min() > 2 * blur.power(EACH_IMAGE)
    assert np.square(np.mean(left, axis=0)).sum() > 0.6 * blur.power(EACH_IMAGE)
    assert np.array_equal(blur.on_set(features[:5]), blur.on_set(features[4::-1]))


@pytest.mark.parametrize(
    "off", [{"discover": False}, {"mend": False}, {"exchanges": 48}]
)
def test_the_search_can_be_left_out(off):
    (site,) = federation([0], count=1, values={f"fedrnc-sums.{k}": off[k] for k in off})
    assert site.method(FedRNCSums).phases()[0].name == "moments"
