"""The mathematics of `fedrnc-sums`, on features in clouds around their classes."""

from dataclasses import replace

import numpy as np
import pytest
from fedrnc.maths.whitening import Whitening
from scipy.special import softmax
from sklearn.covariance import oas
from sklearn.linear_model import LogisticRegression

from fedrnc.maths import regression, soft_labels, whitening
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.strategies.continual.fedrnc_sums import FedRNCSums, send_moments
from fedrnc.strategies.interface.sums import add_up
from tests.by_hand import HandSite, head

WIDTH = 24


def clouds(labels, seed=0, spread=1.0):
    """Features with a common offset, and with more spread along some axes."""
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(20, WIDTH))
    noise = rng.normal(size=(len(labels), WIDTH)) * np.linspace(0.5, 2, WIDTH)
    return np.float32(3 + centres[labels] + spread * noise)


def sums_site(features, labels, classes, values=None, private=False):
    zeros = head(np.zeros((classes, features.shape[1])))
    return HandSite(features, labels, zeros, values, private)


def deal(features, labels, count, values=None):
    parts = np.array_split(np.random.default_rng(1).permutation(len(labels)), count)
    classes = labels.max() + 1
    return [sums_site(features[p], labels[p], classes, values) for p in parts]


def fit(sites):
    """The server's records after a fit, and its exchanges without the closing one."""
    records, exchanges = {"weights": sites[0].received["weights"]}, 0
    names = [f"class {c}" for c in range(sites[0].classes)]
    for phase in sites[0].method(FedRNCSums).phases():
        for _ in range(phase.rounds):
            if phase.until(records):
                break
            for site in sites:
                site.received = {n: records[n] for n in ("weights", *phase.receives)}
            totals = add_up(phase.sends, records, map(phase.step, sites))
            records |= phase.update(records, replace(totals, classes=names))
            exchanges += 1
    for site in sites:
        site.received = records
    return records, exchanges


def predict(records, features):
    final = records["classifier"]
    return softmax(features @ final["head.weight"].T + final["head.bias"], axis=1)


def accuracy(records, classes, spread=1.0):
    labels = np.arange(2000) % classes
    found = predict(records, clouds(labels, seed=7, spread=spread)).argmax(axis=1)
    return np.mean(found == labels)


@pytest.mark.parametrize("count", [1, 10, 1000])
def test_without_mending_the_head_is_scikit_learns(count):
    labels = np.repeat(np.arange(4), [600, 400, 150, 50])
    features = clouds(labels, spread=1.5)
    records, exchanges = fit(deal(features, labels, count, {"fedrnc-sums.mend": False}))
    assert exchanges < 24

    # The whitening, worked out from the pooled samples themselves.
    means = np.stack([features[labels == c].mean(axis=0) for c in range(4)])
    residuals = np.float64(features - means[labels])
    within, share = np.cov(residuals.T, bias=True), 0.25 + 0.75 * oas(residuals)[1]
    shrunk = (1 - share) * within + share * np.trace(within) / WIDTH * np.eye(WIDTH)
    basis = np.linalg.cholesky(np.linalg.inv(shrunk))
    penalty = np.trace(basis.T @ within @ basis) / 2
    pooled = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=5000)
    pooled.fit(features @ basis, labels)

    ours = records["weights"]
    assert ours["head.weight"] == pytest.approx(pooled.coef_ @ basis.T, abs=1e-3)
    balanced = pooled.decision_function(features @ basis) - np.log(np.bincount(labels))
    expected = softmax(records["fit"]["sharpness"] * balanced, axis=1)
    assert predict(records, features) == pytest.approx(expected, abs=3e-3)


def test_with_two_exchanges_the_head_is_the_nearest_whitened_mean():
    features = np.float32([[-1, 9], [-3, -9], [1, 9], [3, -9]] * 2)
    features[4:, 1] *= -1  # the second axis is all spread, and tells nothing
    site = sums_site(features, [0, 0, 1, 1] * 2, 2, {"fedrnc-sums.exchanges": 2})
    records, exchanges = fit([site])
    assert exchanges == 1
    found = predict(records, np.float32([[0, 50], [0.5, -50], [-0.5, 50]]))[:, 1]
    assert found[0] == pytest.approx(0.5, abs=1e-4) and found[1] > 0.5 > found[2]


def test_the_left_out_logits_are_those_of_a_fit_without_the_sample():
    labels = np.arange(120) % 4
    features, values = clouds(labels), {"fedrnc-sums.mend": False}
    labels[:8] = (labels[:8] + 1) % 4
    [site] = sites = [sums_site(features, labels, 4, values)]
    records = fit(sites)[0]
    own, weights = site.stored["fit"], records["weights"]
    logits = features @ weights["head.weight"].T + weights["head.bias"]
    leverage = np.outer(own["remoteness"], records["fit"]["leverage"])
    unseen = soft_labels.left_out(logits, own["soft"] - softmax(logits, 1), leverage)
    errors = []
    for row, label in enumerate(labels[:8]):
        rest = np.arange(120) != row
        other = fit([sums_site(features[rest], labels[rest], 4, values)])[0]["weights"]
        truly = features[row] @ other["head.weight"].T + other["head.bias"]
        three = [z[label] - z.mean() for z in (truly, unseen[row], logits[row])]
        errors.append(np.abs(np.subtract(three[1:], three[0])))
    corrected, uncorrected = np.mean(errors, axis=0)
    assert corrected < uncorrected / 2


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
    assert own["soft"][200].tolist() == [1, 0, 0, 0]
    assert twice[0].ledger.label[199:201].tolist() == [3, 0]


def test_scores_are_the_chance_that_a_label_is_wrong():
    rng, truth = np.random.default_rng(2), np.arange(4000) % 8
    given = np.where(rng.random(4000) < 0.4, rng.integers(8, size=4000), truth)
    site = sums_site(clouds(truth, spread=1.6), given, 8)
    records = fit([site])[0]
    probabilities = predict(records, site.points)
    _, score = site.method(FedRNCSums).judge(site, np.arange(4000), probabilities)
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
    [site] = sites = [sums_site(clouds(labels), labels, 4)]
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
    site = sums_site(features, labels, 3, private=True)
    sent = send_moments(site).records
    assert sent["labelled"]["counts"].tolist() == [5, 5, 0]
    assert sent["gram"]["matrix"] == pytest.approx(
        features[:10].T @ features[:10], 1e-4
    )
    probabilities = predict(fit([site])[0], features)
    assert "will never predict 'class 2'" in said()
    suggested, score = site.method(FedRNCSums).judge(site, np.arange(14), probabilities)
    assert (suggested == labels).all()
    assert (np.isnan(score) == (labels == 2)).all()


def test_verdicts_need_confidence_twice():
    soft = np.array([[0.2, 0.8, 0], [0.05, 0.95, 0], [0.05, 0.5, 0.45]])
    verdict, doubt = soft_labels.verdicts(soft, np.zeros(3, int), 0.9)
    assert verdict.tolist() == [0, 1, NO_CLASS]
    assert doubt == pytest.approx([0.8, 0.95, 0.95])


def test_where_most_labels_are_random_it_mends_more_than_it_sets_aside():
    rng, truth = np.random.default_rng(2), np.arange(4000) % 16
    given = np.where(rng.random(4000) < 0.8, rng.integers(16, size=4000), truth)
    [site] = sites = [sums_site(clouds(truth, spread=1.6), given, 16)]
    fit(sites)
    changed = site.ledger.label != given
    mended = changed & (site.ledger.label == truth)
    assert mended.sum() > max(len(site.ledger.noisy), 0.8 * changed.sum())


@pytest.mark.parametrize(("rate", "verdicts"), [(0.5, [-1, -1, 0]), (0.6, [1, -1, 0])])
def test_a_likelier_class_is_enough_only_if_most_labels_are_wrong(rate, verdicts):
    soft = np.array([[0.05, 0.6, 0.35], [0.05, 0.48, 0.47], [0.2, 0.8, 0]])
    found, _ = soft_labels.verdicts(soft, np.zeros(3, int), 0.9, rate)
    assert found.tolist() == verdicts


def test_shrinkage_falls_with_samples_and_the_penalty_follows_the_spread():
    values = np.linspace(0.1, 4, WIDTH)
    few, many = (whitening.shrinkage(values, samples) for samples in (10, 10**6))
    assert (few, many) == pytest.approx((1, 0.25), abs=1e-3)
    round_ = Whitening.of(100 * np.eye(WIDTH), np.append(np.zeros(WIDTH), 100)[None])
    assert regression.penalty_of(round_) == pytest.approx(WIDTH / 2)


def test_copies_of_an_image_do_not_vouch_for_its_label():
    truth = np.arange(100) % 5
    given = np.where(np.arange(100) < 20, (truth + 1 + np.arange(100) // 5) % 5, truth)
    features = clouds(truth, spread=0.7).repeat(3, axis=0)
    [site] = sites = [sums_site(features, given.repeat(3), 5)]
    fit(sites)
    soft = site.stored["fit"]["soft"]
    assert np.mean(soft.argmax(axis=1) == truth.repeat(3)) > 0.95


def test_a_label_is_favoured_while_its_class_is_as_common_under_another():
    """Class 2 is half of what lies under each label, its own included."""
    given = np.repeat([0, 1, 2], 90)
    soft = np.eye(3)[np.where(np.arange(270) % 2, 2, given % 2)]
    rivals = soft_labels.rivals(soft, given)
    assert rivals == pytest.approx([90 * 45 / 100, 0, 90 * 45 / 100])
    favour = soft_labels.next_favour(np.ones(3), 45 - rivals, np.full(3, 90))
    assert favour == pytest.approx(np.exp([1, 0, 1]))
    evidence = soft_labels.favouring(np.full((2, 3), 1 / 3), given[[0, 90]], favour)
    assert evidence[:, 0] == pytest.approx([favour[0] / (favour[0] + 2), 1 / 3])
