"""A site works through its samples in blocks, whose size changes no result."""

import numpy as np
import pytest

from fedrnc.maths import blocks
from fedrnc.site.client.examining import SiteTest
from fedrnc.site.client.judging import enter_verdicts
from fedrnc.strategies.fedrnc.sums import FedRNCSums, folds
from fedrnc.strategies.fedrnc.sums.discovery import view
from tests.clouds import clouds, fit, predict, sums_site

COUNT = 600


def outcome(values):
    """Fit wrong labels, a burst, scenes, decisions and a class that has no name."""
    rng, rows = np.random.default_rng(0), np.arange(COUNT)
    truth = rows % 5
    given = np.where(rng.random(COUNT) < 0.2, rng.integers(4, size=COUNT), truth)
    features = clouds(truth)
    features[:20] = features[0] + 0.01 * rng.normal(size=features[:20].shape)
    site = sums_site(features, np.where(given < 4, given, -1), 4, values, private=True)
    site.ledger.decide(rows[50:54], truth[50:54])
    sizes, inputs = [], site.inputs
    site.groups = lambda rows: np.where(rows < 300, rows // 30 * 30 + rows % 5, rows)
    site.inputs = lambda rows: sizes.append(len(rows)) or inputs(rows)
    final = predict(fit([site])[0], features)
    unseen = enter_verdicts(site, site.method(FedRNCSums), rows, final)
    tested = ~np.isnan(unseen[:, 0])
    test = SiteTest(site, rows[tested], unseen[tested], rng.random(tested.sum()))
    tally = test.exam.tally(test.exam.predicted)
    return max(sizes), final, site.ledger.score, site.ledger.suggested, tally


@pytest.mark.parametrize("values", [{}, {"privacy.blur": False}])
def test_no_step_holds_all_features_or_depends_on_the_blocks(monkeypatch, values):
    monkeypatch.setattr(folds, "BLOCK", 80)
    monkeypatch.setattr(view, "MOST_COMPARED", 150)
    most, *whole = outcome(values)
    assert most == COUNT
    monkeypatch.setattr(blocks, "FEATURES", 50)
    monkeypatch.setattr(blocks, "VALUES", 1)
    monkeypatch.setattr(folds, "HELD", 150)
    most, *in_blocks = outcome(values)
    assert most <= 150
    for ours, theirs in zip(in_blocks, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-3)


def test_a_block_of_groups_splits_none():
    groups = np.random.default_rng(0).integers(900, size=9000).clip(max=500)
    parts = blocks.whole_groups(groups)
    assert sorted(np.concatenate(parts)) == [*range(9000)] and len(parts) == 4
    assert sum(len(np.unique(groups[rows])) for rows in parts) == len({*groups})
