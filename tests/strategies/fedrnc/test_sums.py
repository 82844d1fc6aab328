"""The mathematics of `fedrnc-sums`, on features in clouds around their classes."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.fedrnc.sums import FedRNCSums, folds
from fedrnc.strategies.fedrnc.sums.at_site import send_moments
from fedrnc.strategies.fedrnc.sums.mending import soft_labels
from fedrnc.strategies.fedrnc.sums.ridge import triangle
from fedrnc.strategies.fedrnc.sums.verdicts import verdicts
from tests.clouds import accuracy, clouds, deal, fit, predict, sums_site

EXACT = {"privacy.blur": False}


@pytest.mark.parametrize("count", [10, 100])
def test_without_mending_the_sites_reach_what_one_site_with_all_features_does(count):
    labels = np.repeat(np.arange(4), [600, 400, 150, 50])
    features, values = clouds(labels, spread=1.5), {"fedrnc-sums.mend": False} | EXACT
    one, many = (fit(deal(features, labels, n, values))[0] for n in (1, count))
    assert np.abs(predict(many, features) - predict(one, features)).mean() < 0.01

    pooled = LogisticRegression(class_weight="balanced").fit(features - 3, labels)
    truth = np.arange(2000) % 4
    theirs = pooled.score(clouds(truth, seed=7, spread=1.5) - 3, truth)
    assert accuracy(many, 4, spread=1.5) > theirs - 0.01


def test_two_exchanges_give_a_head_and_change_no_label():
    truth = np.arange(400) % 4
    given = np.where(np.arange(400) < 40, (truth + 1) % 4, truth)
    site = sums_site(clouds(truth), given, 4, {"fedrnc-sums.exchanges": 2})
    records, exchanges = fit([site])
    assert exchanges == 1 and accuracy(records, 4) > 0.95
    assert (site.ledger.label == given).all()


@pytest.mark.parametrize("copies", [1, 4])
def test_no_evidence_rests_on_an_images_own_label_or_its_near_copies(copies):
    """There are more features than images, so a head can learn any labels by heart."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(240, 300)).repeat(copies, axis=0)
    features += 0.1 * rng.normal(size=features.shape)
    labels = rng.integers(2, size=240).repeat(copies)
    plain = fit([sums_site(features, labels, 2, {"fedrnc-sums.mend": False})])[0]
    fit([site := sums_site(features, labels, 2)])
    seen = predict(plain, features)[:, 1]
    unseen = np.diff(np.log(site.stored["fit"]["evidence"]))[:, 0]
    assert roc_auc_score(labels, seen) > 0.85
    assert roc_auc_score(labels, unseen) < 0.6


def test_a_group_that_the_site_names_stays_in_one_fold():
    labels = np.arange(200) // 100
    site = sums_site(clouds(labels), labels, 2)
    site.groups = lambda rows: rows // 10
    send_moments(site)
    dealt = site.stored["fit"]["folds"].reshape(20, 10)
    assert (dealt == dealt[:, :1]).all() and len(np.unique(dealt)) > 3


def test_a_patient_under_one_wrong_label_is_doubted_and_is_no_pattern():
    def fitted(declared):
        truth = np.repeat([0, 1, 2, 0], [100, 100, 100, 40])
        site = sums_site(clouds(truth), np.append(truth[:300], [1] * 40), 3, EXACT)
        site.groups = lambda rows: np.minimum(rows, 300)
        site.owners = lambda rows: declared * (rows >= 300)
        fit([site])
        return site.stored["fit"]["prior"][300:, 0], site.stored["fit"]["scores"][300:]

    (as_scene, _), (as_patient, scores) = fitted(0), fitted(7)
    assert as_patient.max() < as_scene.min() / 2
    assert np.mean(scores > 0.5) > 0.9


def test_a_long_burst_is_one_group_and_a_small_distinct_class_is_not():
    labels = np.repeat([0, 1, 2, 0], [100, 100, 12, 60])
    features = clouds(labels, spread=0.2)
    features[-60:] = clouds([1] * 60, seed=1, spread=0.02)
    copies, _ = folds.near_copies(features, labels, np.arange(len(labels)))
    assert len(np.unique(copies[-60:])) == 1
    assert len(np.unique(copies[labels == 2])) > 9


def test_folds_owe_nothing_to_the_order_of_the_samples():
    labels = np.arange(90) % 3
    features, order = clouds(labels), np.random.default_rng(0).permutation(90)
    first = folds.folds_of(np.arange(90), features, labels, 5)
    second = folds.folds_of(np.arange(90), features[order], labels[order], 5)
    assert (second == first[order]).all()


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_sends_a_sum_of_too_few_images_of_a_class(seed):
    labels = np.repeat(np.arange(6), [5, 6, 9, 12, 20, 40])
    site = sums_site(clouds(labels, seed), labels, 6, private=True)
    counts = send_moments(site).records["labelled"]["sums"][..., -1]
    assert counts[counts > 0].min() >= 5
    assert counts.sum(axis=0).tolist() == np.bincount(labels).tolist()


def wolves_as_dogs(values=None):
    """The first site files all its wolves (3) as dogs (0). The second knows wolves."""
    truth = np.repeat([0, 1, 2, 3], [60, 60, 60, 40])
    others = np.repeat([1, 2, 3], 60)
    given = np.where(truth == 3, 0, truth)
    return truth, [
        sums_site(clouds(truth, spread=0.7), given, 4, values),
        sums_site(clouds(others, seed=1, spread=0.7), others, 4, values),
    ]


def test_a_class_under_one_label_is_mended_and_the_model_gains():
    truth, sites = wolves_as_dogs()
    mended, ledger = fit(sites)[0], sites[0].ledger
    assert np.mean(ledger.label[truth == 3] == 3) > 0.85
    assert (ledger.label[truth != 3] == truth[truth != 3]).all()
    as_given = fit(wolves_as_dogs({"fedrnc-sums.mend": False})[1])[0]
    wolves = clouds(np.full(500, 3), seed=5, spread=0.7)
    chances = [predict(r, wolves)[:, 3].mean() for r in (mended, as_given)]
    assert chances[0] > 0.95 and chances[1] < 0.85


def test_a_fit_owes_nothing_to_an_earlier_one_and_yields_to_a_person():
    (_, twice), (_, once) = wolves_as_dogs(), wolves_as_dogs()
    fit(twice)
    for sites in (twice, once):  # one wolf is said to be a dog, and one is excluded
        sites[0].ledger.decide(np.array([200, 201]), np.array([0, -1]))
    np.testing.assert_equal(fit(twice)[0]["classifier"], fit(once)[0]["classifier"])
    own = twice[0].stored["fit"]
    assert 201 not in own["rows"]
    assert soft_labels(own, 200).tolist() == [1, 0, 0, 0]
    assert twice[0].ledger.label[199:201].tolist() == [3, 0]


def test_scores_are_the_chance_that_a_label_is_wrong():
    rng, truth = np.random.default_rng(2), np.arange(16000) % 8
    given = np.where(rng.random(16000) < 0.4, rng.integers(8, size=16000), truth)
    site = sums_site(clouds(truth, spread=1.6), given, 8)
    records = fit([site])[0]
    probabilities = predict(records, site.points)
    _, score = site.method(FedRNCSums).judge(site, np.arange(16000), probabilities)
    for low, high in [(0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.1)]:
        rows = (low <= score) & (score < high)
        assert rows.sum() > 100
        assert np.mean((given != truth)[rows]) == pytest.approx(
            score[rows].mean(), abs=0.07
        )
    test = predict(records, clouds(truth, seed=7, spread=1.6))
    right = np.mean(test.argmax(axis=1) == truth)
    assert test.max(axis=1).mean() == pytest.approx(right, abs=0.04)


@pytest.mark.parametrize("each", [5, 5000])
def test_clean_labels_stay_with_few_images_or_many(each):
    labels = np.arange(4 * each) % 4
    [site] = sites = [sums_site(clouds(labels), labels, 4, EXACT if each == 5 else {})]
    assert accuracy(fit(sites)[0], 4) > (0.85 if each == 5 else 0.98)
    assert np.mean((site.ledger.label != labels) | ~site.ledger.trusted) <= 0.01


def test_a_rare_class_survives():
    labels = np.repeat([0, 1, 2, 3], [200, 200, 200, 10])
    sites = deal(clouds(labels), labels, 2)
    found = predict(fit(sites)[0], clouds(np.full(500, 3), seed=3)).argmax(axis=1)
    assert np.mean(found == 3) > 0.85
    assert not any(len(site.ledger.lost_classes()) for site in sites)


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (clouds([0, 1, 2]), [0, 1, 2]),  # no spread
        (clouds([0, 1]).repeat(6, axis=0), [0] * 6 + [1] * 6),  # copies
        (clouds([0] * 5), [0] * 5),  # one class
    ],
)
def test_degenerate_data_gives_a_sound_head(features, labels):
    sites = [sums_site(features[r], np.array(labels)[r], 3) for r in (..., slice(0))]
    found = predict(fit(sites)[0], features)
    assert found.argmax(axis=1).tolist() == labels


def test_one_image_under_all_labels_gives_even_chances():
    features = clouds([0]).repeat(12, axis=0)
    records = fit([sums_site(features, np.arange(12) % 2, 2)])[0]
    assert predict(records, features[:1]) == pytest.approx(0.5, abs=0.1)


def test_own_images_of_too_small_a_class_are_in_no_sum(said):
    labels = np.repeat([0, 1, 2], [5, 5, 4])
    features = clouds(labels)
    site = sums_site(features, labels, 3, EXACT, private=True)
    sent = send_moments(site).records
    assert sent["labelled"]["sums"][..., -1].sum(axis=0).tolist() == [5, 5, 0]
    inputs = np.column_stack([features[:10], np.ones(10)])
    shared = triangle(inputs.T @ inputs)
    assert sent["gram"]["triangles"].sum(axis=0) == pytest.approx(shared, 1e-4)
    probabilities = predict(fit([site])[0], features)
    assert "will never predict 'class 2'" in said()
    suggested, score = site.method(FedRNCSums).judge(site, np.arange(14), probabilities)
    assert (suggested == labels).all()
    assert (np.isnan(score) == (labels == 2)).all()


def test_the_surest_are_corrected_while_the_corrections_as_a_whole_stay_sure():
    unsure = [[0.2, 0.8, 0], [0.05, 0.5, 0.45], [0.6, 0.4, 0]]
    found, doubt = verdicts(np.array(unsure), np.zeros(3, int), 0.9)
    assert found.tolist() == [0, NO_CLASS, 0]
    assert doubt == pytest.approx([0.8, 0.95, 0.4])
    among_sure = np.array([*unsure, *[[0, 1, 0]] * 5])
    found, _ = verdicts(among_sure, np.zeros(8, int), 0.9)
    assert found.tolist() == [1, NO_CLASS, 0, 1, 1, 1, 1, 1]


def test_copies_of_an_image_do_not_vouch_for_its_label():
    truth = np.arange(100) % 5
    given = np.where(np.arange(100) < 20, (truth + 1 + np.arange(100) // 5) % 5, truth)
    features = clouds(truth, spread=0.7).repeat(3, axis=0)
    [site] = sites = [sums_site(features, given.repeat(3), 5)]
    fit(sites)
    soft = soft_labels(site.stored["fit"], slice(None))
    assert np.mean(soft.argmax(axis=1) == truth.repeat(3)) > 0.95


def test_where_most_labels_are_random_the_corrections_are_still_right():
    rng, truth = np.random.default_rng(2), np.arange(4000) % 16
    given = np.where(rng.random(4000) < 0.8, rng.integers(16, size=4000), truth)
    [site] = sites = [sums_site(clouds(truth, spread=1.2), given, 16)]
    fit(sites)
    changed = site.ledger.label != given
    assert changed.mean() > 0.3
    assert np.mean((site.ledger.label == truth)[changed]) > 0.9
