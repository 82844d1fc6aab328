"""Small generated cases of each way in which mending can fail on real images."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from real import conditions
from real.conditions import BURSTS, SHOTS, SITES, Images
from real.federation import federate

from fedrnc.maths.likeness import SKETCH, THUMBNAIL

SUMS = {"method": "fedrnc-sums", "fedrnc.min-samples": 3}
OFF = SUMS | {"fedrnc-sums.mend": False}
EXACT = {"privacy.blur": False}  # for the cases that blur can get wrong


def images(sizes, apart, width=64, seed=0):
    """Classes of these sizes, whose means lie about `apart` deviations apart.

    As in a backbone's features, a few directions hold most of the spread.
    """
    rng, classes = np.random.default_rng(seed), len(sizes)
    truth = np.append(np.repeat(np.arange(classes), sizes), np.arange(6000) % classes)
    test = np.arange(len(truth)) >= sum(sizes)
    means = rng.normal(size=(classes, width)) * np.geomspace(1, 0.1, width)
    means *= apart / np.sqrt(2) / np.linalg.norm(means, axis=1, keepdims=True)
    spread = np.geomspace(1, 0.05, width)
    turn = np.linalg.qr(rng.normal(size=(width, width)))[0]
    plain = means[truth] + rng.normal(size=(len(truth), width))
    inputs = np.float32(plain * spread @ turn + 1)
    moved = 0.1 * spread * rng.normal(size=(BURSTS, SHOTS, width)) @ turn
    shots = np.float32(inputs[conditions.burst_rows(test), None] + moved)
    twin = conditions.nearest_classes(inputs, truth)
    return Images(inputs, truth, test, shots=shots, twin=twin)


def case_of(condition, *args, **options):
    deal = conditions.CONDITIONS.get(condition, condition)
    return deal(images(*args, **options), np.random.default_rng(1))


def changed(case, outcome):
    return (outcome.suggested != case.given) & (outcome.suggested >= 0)


@pytest.mark.parametrize("condition", ["clean", "10% random", "20% random"])
def test_two_classes_that_overlap_do_not_collapse_into_one(condition):
    case = case_of(condition, [1300, 500], apart=2, width=200)
    ours = federate(case, SUMS)
    assert ours.accuracy > federate(case, OFF).accuracy - 1
    assert np.sum(changed(case, ours) & ~case.wrong) <= 0.005 * len(case.given)
    assert ours.named == []


def test_it_mends_most_wrong_labels_among_many_small_classes():
    case = case_of("20% random", [36] * 30, apart=9, width=200)
    ours = federate(case, SUMS)
    mended = changed(case, ours) & (ours.suggested == case.truth)
    assert mended.sum() > 2 / 3 * case.wrong.sum()
    assert mended.sum() >= 0.95 * changed(case, ours).sum()
    assert ours.score.sum() == pytest.approx(case.wrong.sum(), rel=0.15)


@pytest.mark.parametrize("sizes", [[64] * 2, [64] * 3, [300] * 2])
@pytest.mark.parametrize("seed", range(4))
def test_wrong_labels_between_distinct_classes_do_not_pass_for_overlap(sizes, seed):
    case = case_of("10% random", sizes, apart=30, seed=seed)
    ours = federate(case, SUMS)
    assert ours.accuracy > 99
    assert np.mean(ours.score[case.wrong] > 0.5) > 2 / 3
    assert not (changed(case, ours) & ~case.wrong).any()


def test_clean_labels_stay_where_each_class_fills_only_a_few_folds():
    """A head has seen least of just those classes that its fold has most of."""
    case = case_of("clean", [20] * 20, apart=3)
    ours = federate(case, SUMS)
    assert changed(case, ours).mean() <= 0.005
    assert ours.accuracy > federate(case, OFF).accuracy - 1


def test_two_hard_images_under_one_label_are_no_pattern():
    case = case_of("clean", [6] * 100, apart=6, width=100)
    values = EXACT | {"fedrnc.min-samples": 1}
    ours = federate(case, SUMS | values)
    assert ours.score.mean() < 0.01
    assert ours.accuracy > federate(case, OFF | values).accuracy - 1


@pytest.mark.parametrize("share", [0.1, 50 / 51])
def test_a_site_of_random_labels_is_named_and_does_not_take_over(share):
    case = case_of(lambda *a: conditions.bad_site(share, *a), [2000] * 6, apart=4)
    ours = federate(case, SUMS)
    assert ours.named == [SITES]
    assert ours.accuracy > federate(case.only(case.site != SITES), SUMS).accuracy - 2


@pytest.mark.parametrize(("values", "right"), [(EXACT, 0.8), ({}, 0.7)])
def test_a_large_bad_site_is_mended_by_heads_of_a_few_images_a_class(values, right):
    case = case_of("large bad site", [60] * 50, apart=7, width=200)
    ours = federate(case, SUMS | values)
    assert ours.named == [SITES]
    assert np.mean((ours.suggested == case.truth)[changed(case, ours)]) > right


@pytest.mark.parametrize("seed", range(4))
def test_a_class_that_is_nearly_all_wrong_labels_does_not_swallow_the_others(seed):
    sizes = [650, 70, 60, 40, 12, 60]
    case = case_of("large bad site", sizes, apart=3.5, width=200, seed=seed)
    alone = federate(case.only(case.site != SITES), SUMS | EXACT)
    ours = federate(case, SUMS | EXACT)
    assert ours.named == [SITES]
    assert ours.accuracy > alone.accuracy - 5


def test_a_site_that_files_one_class_as_another_is_named():
    case = case_of("misfiled class", [150] * 6, apart=7)
    ours = federate(case, SUMS)
    assert ours.named == [0]
    assert np.mean((ours.suggested == case.truth)[case.wrong]) > 0.8


@pytest.mark.parametrize(("values", "score"), [(EXACT, 0.9), ({}, 0.8)])
def test_a_burst_of_near_copies_does_not_vouch_for_its_label(values, score):
    case = case_of("bursts", [100] * 6, apart=8, width=200)
    ours = federate(case, SUMS | values)
    assert np.median(ours.score[case.wrong]) > score
    assert not (changed(case, ours) & ~case.wrong).any()


def test_classes_of_one_colour_each_are_not_taken_for_a_few_scenes():
    """Right labels then lie in large scenes, and wrong ones in small ones."""
    case = case_of("20% random", [120] * 12, apart=8)
    sketches = np.random.default_rng(0).integers(256, size=(len(case.truth), SKETCH))
    sketches[:, THUMBNAIL:] = 255 * np.eye(SKETCH - THUMBNAIL)[case.truth + 1]
    ours = federate(replace(case, sketches=np.uint8(sketches)), SUMS)
    assert ours.score.sum() == pytest.approx(case.wrong.sum(), rel=0.15)
    assert ours.named == []


def test_a_sites_own_camera_is_no_sign_of_wrong_labels():
    case = case_of("clean", [200] * 4, apart=5)
    means = [case.inputs[case.truth == c].mean(axis=0) for c in (0, 1)]
    lean = np.outer(case.site == 0, 0.3 * (means[1] - means[0])).astype("f4")
    ours = federate(case := replace(case, inputs=case.inputs + lean), SUMS)
    assert changed(case, ours).mean() <= 0.005
    assert ours.named == []


def test_a_small_site_whose_images_are_strange_keeps_its_labels():
    """Its camera shows the classes more faintly, and adds much of its own."""
    case, rng = case_of("clean", [120] * 6, apart=8), np.random.default_rng(0)
    small = rng.random(len(case.site)) < 0.08
    added = rng.normal(size=64) + rng.normal(size=case.inputs.shape)
    inputs = np.where(small[:, None], 0.3 * case.inputs + added, case.inputs)
    case = replace(case, inputs=np.float32(inputs), site=np.where(small, 3, case.site))
    ours = federate(case, SUMS | EXACT)
    assert ours.score[small].mean() < 0.1
    assert ours.named == []


@pytest.mark.repeats
@settings(max_examples=20)
@given(
    classes=st.sampled_from([2, 3, 6, 20]),
    apart=st.floats(1.5, 8),
    imbalance=st.sampled_from([1, 3, 20]),
    condition=st.sampled_from(
        ["clean", "10% random", "20% random", "40% random", "look-alikes"]
    ),
    seed=st.integers(0, 99),
)
def test_mending_never_does_harm(classes, apart, imbalance, condition, seed):
    shares = np.geomspace(imbalance, 1, classes)
    sizes = np.int64(2000 * shares / shares.sum())
    cases = [case_of(condition, sizes, apart, seed=seed + i) for i in range(3)]
    for values, loss in (EXACT, 1), ({}, 3):  # blur's draws alone differ by points
        runs = ([federate(c, how | values) for how in (SUMS, OFF)] for c in cases)
        assert np.mean([on.accuracy - off.accuracy for on, off in runs]) > -loss
