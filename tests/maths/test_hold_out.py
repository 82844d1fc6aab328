"""Near-duplicates, the hold-out that respects them, and its interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest

from fedrnc.maths import intervals, likeness, range_search, twins
from fedrnc.maths.hold_out import held_out


def scene(seed, shift=0):
    """A smooth picture in its own colours, of which `shift` moves the view."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 160, 3) + rng.integers(0, 96, (12, 12, 3))
    whole = Image.fromarray(coarse.astype(np.uint8)).resize((96, 96))
    return np.asarray(whole)[:80, shift : shift + 80]


def groups_of(images, labels=None):
    sketches = likeness.sketch_all(np.stack(images))
    groups = likeness.near_groups(sketches)
    if labels is not None:
        groups = likeness.with_scenes(groups, sketches, np.array(labels))
    return [groups.tolist().index(group) for group in groups]


def test_a_noisy_copy_is_a_near_duplicate_and_another_view_is_the_same_scene():
    noise = np.random.default_rng(0).integers(0, 6, (80, 80, 3))
    copy = np.clip(scene(0) + noise - 2, 0, 255).astype(np.uint8)
    images = [scene(0), copy, scene(0, shift=12), scene(1), scene(2), scene(3)]
    assert groups_of(images) == [0, 0, 2, 3, 4, 5]
    assert groups_of(images, [0] * 6) == [0, 0, 0, 3, 4, 5]
    assert groups_of(images, [0, 1, 2, 0, 0, 0]) == [0, 0, 2, 3, 4, 5]


def test_grey_images_are_no_scene_for_their_colours():
    grey = [np.repeat(scene(0, s)[..., :1], 3, axis=2) for s in range(0, 17, 4)]
    assert groups_of(grey, [0] * 5) == [0, 1, 2, 3, 4]


def test_the_search_by_blocks_finds_what_one_block_does(monkeypatch):
    images = [scene(seed % 20, shift=seed // 40) for seed in range(120)]
    whole = groups_of(images)
    monkeypatch.setattr(range_search, "BLOCK", 7)
    assert groups_of(images) == whole
    assert 20 <= len({*whole}) <= 60


@given(st.integers(0, 10**6), st.integers(0, 60))
def test_no_group_is_on_both_sides_and_a_class_keeps_its_least(seed, count):
    rng = np.random.default_rng(seed)
    groups, labels = rng.integers(0, count + 1, count), rng.integers(-1, 4, count)
    held = held_out(groups, labels, rng.random(count), np.full(count, -1), 0.3, 3)
    assert not {*groups[held]} & {*groups[~held & (labels >= 0)]}
    for label in range(4):
        assert np.sum(~held & (labels == label)) >= min(3, np.sum(labels == label))


def test_the_share_is_kept_and_what_was_trained_on_is_never_tested():
    rng, groups = np.random.default_rng(0), np.arange(4000) // 2
    labels, fixed = groups % 100, np.full(4000, -1)
    held = held_out(groups, labels, rng.random(4000), fixed, 0.1, 3)
    assert np.bincount(labels[held]).tolist() == [4] * 100
    fixed[::2] = held[::2]
    assert (held_out(groups, labels, rng.random(4000), fixed, 0.1, 3) == held).all()


def interval(labels, right, groups):
    truth = np.eye(labels.max() + 1)[labels]
    counts = intervals.tally(truth, truth * right[:, None], groups)
    return intervals.accuracy(counts)[1:]


def test_for_single_images_of_one_class_the_interval_is_wilsons():
    right, labels = np.arange(50) < 40, np.zeros(50, int)
    wilson = 100 * np.array(binomtest(40, 50).proportion_ci(method="wilson"))
    assert interval(labels, right, np.arange(50)) == pytest.approx(wilson, abs=0.01)
    tripled = (np.repeat(a, 3) for a in (labels, right, np.arange(50)))
    assert interval(*tripled) == pytest.approx(wilson, abs=0.01)


def test_it_covers_the_truth_with_bursts_and_would_not_without_their_groups():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        groups = np.repeat(np.arange(50), rng.integers(1, 10, 50))
        right = (rng.random(50) < 0.8)[groups]
        both = (
            interval(groups % 10, right, g) for g in (groups, np.arange(len(groups)))
        )
        covered.append([low <= 80 <= high for low, high in both])
    grouped, naive = np.mean(covered, axis=0)
    assert grouped > 0.92 and naive < 0.7


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Banana", "banana_fruit", True),
        ("red fox", "RedFoxes", True),
        ("tomato", "Tomatoes", True),
        ("squirrel", "squirel", True),
        ("fox, red", "red fox", True),
        ("red fox", "grey fox", False),
        ("class_1", "class_2", False),
        ("1", "1 2", False),
        ("mouse", "moose", False),
    ],
)
def test_names_that_look_like_one(one, other, alike):
    assert [*twins.by_name([one, "?", other, "!"])] == [(0, 2)] * alike
