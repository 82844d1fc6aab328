"""The searches for near-duplicates and scenes, against comparing every pair."""

import numpy as np
import pytest
import scipy

from fedrnc.maths import colours, likeness, range_search
from tests.pictures import partition


def sketches(seed, count):
    """Noisy copies of a few originals, at distances on both sides of each limit."""
    rng = np.random.default_rng(seed)
    smooth = np.repeat(rng.integers(40, 200, (count // 6, 12)), 36, axis=1)
    shares = rng.dirichlet(np.full(512, 0.02), count // 12)
    noise = rng.normal(size=(count, 432)) * rng.uniform(0, 9, (count, 1))
    thumbnails = smooth[rng.integers(0, len(smooth), count)] + noise
    one, other = shares[rng.integers(0, len(shares), (2, count))]
    mixed = one + (other - one) * rng.choice([0, 0.04, 0.1], (count, 1))
    return np.hstack([thumbnails, 255 * mixed**0.5]).clip(0, 255).astype(np.uint8)


def near_by_hand(ours):
    values = ours[:, :432].astype(float)
    contrast = values.reshape(-1, 144, 3).var(axis=1).mean(axis=1) ** 0.5
    reach = 432**0.5 * (0.15 * contrast + 0.5)
    apart = scipy.spatial.distance.cdist(values, values)
    return apart <= np.minimum.outer(reach, reach)


@pytest.mark.parametrize("crowd", [500, 0])
def test_the_tree_misses_no_pair(monkeypatch, crowd):
    monkeypatch.setattr(range_search, "BLOCK", 5)
    monkeypatch.setattr(range_search, "CROWD", crowd)
    monkeypatch.setattr(likeness, "CHUNK", 50)
    near = near_by_hand(ours := sketches(0, 400))
    found = np.zeros_like(near)
    for rows, columns in likeness.near_pairs(ours, ours):
        found[rows, columns] = True
    assert (found == near).all() and near.sum() > 2 * len(near)
    groups = scipy.sparse.csgraph.connected_components(near)[1]
    assert partition(likeness.near_groups(ours)) == partition(groups)
    last = [max(np.flatnonzero(row[100:]), default=-1) for row in near[:100]]
    assert likeness.also_in(ours[:100], ours[100:]).tolist() == last


def test_the_tree_leaves_few_pairs_to_measure():
    ours = sketches(1, 6000)[:, :432]
    blocks = range_search.candidates(ours, ours, np.full(len(ours), 100))
    assert sum(len(a) * len(b) for a, b in blocks) < 0.1 * len(ours) ** 2


def test_the_closest_colours_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(colours, "ROWS", 30)
    monkeypatch.setattr(colours, "COLUMNS", 40)
    roots = sketches(2, 200)[:, 432:].astype(int)
    colourful = np.square(roots[:, ::73] / 255).sum(axis=1) <= 0.75
    products = roots @ roots.T * np.outer(colourful, colourful)
    best = np.argsort(-products, axis=1, kind="stable")[:, :5]
    alike = np.take_along_axis(products, best, 1) >= 0.955 * 255**2
    found = colours.closest(roots.astype(np.uint8))
    assert ((found > 0) == alike).all() and 0.5 < alike.mean() < 1
    assert (colours.partners(found) == best)[alike].all()
