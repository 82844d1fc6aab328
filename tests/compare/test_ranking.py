"""The pairing of answers, and the ranking, on answers that are made up."""

import numpy as np
import pytest

from fedrnc.compare.costs import Costs
from fedrnc.compare.ranking import Ranking
from fedrnc.compare.record import Outcome
from fedrnc.maths import paired
from fedrnc.site.client.pairing import tally
from fedrnc.site.store.trials import Answers
from fedrnc.strategies.checks import build_settings

SETTINGS = build_settings({"fedrnc.min-samples": 3})
ROWS = np.arange(2000)


def answers(right, among=True, groups=None):
    rows = np.arange(len(right))
    labels = rows % 2
    predicted = np.where(among, np.where(right, labels, 1 - labels), -1)
    return Answers(
        ["a", "b"], rows, labels, predicted, rows if groups is None else groups
    )


def ranking(*candidates):
    """Each is dearer than the one before."""
    rest = {"changed": [], "images": 1, "fitting": 0, "training": 0, "sent": 0}
    outcomes, costs = {}, {}
    for n, one in enumerate(candidates):
        earlier = enumerate(candidates[: n + 1])
        tallies = {m: tally(one, other, SETTINGS).tolist() for m, other in earlier}
        outcomes[n] = Outcome(tallies=tallies, **rest)
        costs[n] = Costs(seconds=n + 1, kept=1, download=1)
    return Ranking(outcomes, costs)


def test_images_are_paired_by_their_files_and_classes_by_their_names():
    ours = [(1, 0, 0, 7), (2, 0, 0, 7), (3, 0, 1, 8), (4, 0, 0, 9), (5, 0, 0, 10)]
    theirs = [(0, 1, 1, 0), (1, 1, 0, 1), (2, 1, 0, 2), (3, 1, 1, 3), (4, 1, 0, 2)]
    ours = Answers(["x", "y"], *np.transpose([*ours, (6, 1, 1, 11)]))
    theirs = Answers(["Y", "X"], *np.transpose([*theirs, (5, 1, -1, 4), (6, 0, 0, 5)]))
    # Files 1, 2 and 4 are gained as one group, 3 is lost, and y has too few images.
    assert tally(ours, theirs, SETTINGS).tolist() == [[4, 3, 1, 10], [0, 0, 0, 0]]


def test_the_cheaper_is_chosen_unless_it_is_clearly_worse():
    good = answers(ROWS >= 200)
    close, poor = answers((ROWS < 1796) | (ROWS > 1999)), answers(ROWS >= 260)
    found = ranking(poor, close, good)
    assert [(s.number, round(s.accuracy, 1)) for s in found.standings] == [
        (2, 90),
        (1, 89.8),
        (0, 87),
    ]
    assert found.choice.number == 1


def test_answering_only_for_easy_images_earns_no_place():
    easy = ROWS >= 1600
    full, part = answers(ROWS >= 400), answers(ROWS < 1960, among=easy)
    found = ranking(part, full)
    assert found.gain(0, 0).gain == pytest.approx(90)  # against the other's 80
    assert [(s.number, round(s.accuracy)) for s in found.standings] == [
        (1, 80),
        (0, 70),
    ]
    assert found.choice.number == 1


def test_a_leader_with_a_wide_interval_does_not_excuse_a_clear_loser():
    cheap, better = answers(ROWS >= 300), answers(ROWS >= 200)
    few = (ROWS % 200 < 2) & (ROWS != 200) & (ROWS != 201)
    found = ranking(cheap, better, answers(ROWS >= 1, among=few))
    assert found.standings[0].number == 2 and not found.gain(0, 2).worse
    assert found.choice.number == 1


def test_a_few_large_groups_do_not_excuse_a_gross_loss():
    groups = ROWS // 500
    found = ranking(*(answers(n <= ROWS, groups=groups) for n in (500, 0)))
    assert not found.gain(0, 1).worse and found.choice.number == 1


def test_the_interval_covers_equal_models_whose_errors_come_in_groups():
    rng, groups, missed = np.random.default_rng(0), ROWS // 10, 0
    for _ in range(200):
        one, other = (rng.random(200)[groups] < 0.8 for _ in range(2))
        counts = paired.tally(groups % 2, one, other, groups, 2)
        found = paired.interval(counts)
        missed += found.better or found.worse
    assert 3 <= missed <= 16
