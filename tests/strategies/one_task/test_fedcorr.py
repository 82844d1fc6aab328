"""FedCorr, on cases worked by hand."""

import numpy as np
import pytest

from fedrnc.protocol.messages import Reply
from fedrnc.strategies.interface.sampling import Draw, in_turn
from fedrnc.strategies.one_task.fedcorr import method as fedcorr
from fedrnc.strategies.one_task.fedcorr.dimension import mean_dimension
from fedrnc.strategies.one_task.fedcorr.method import FedCorr
from tests.by_hand import MIRROR, HandSite, leaning, updated

FILTER = {"mixture": np.array([[0.1, 2], [0.01, 1], [0.5, 0.5]])}


def first_phase(kind):
    return HandSite([[1]], [0], MIRROR, {"clients": 1}).method(kind).phases()[0]


def test_a_site_too_small_for_a_lid_is_not_a_group_of_its_own():
    replies = (
        Reply({"weights": MIRROR, "lid": {"value": np.array(lid)}}, site=str(lid))
        for lid in (0.0, 5, 5.2, 7, 7.2)
    )
    groups = updated(first_phase(FedCorr), {"weights": MIRROR}, replies)["lid-mixture"]
    assert groups["mixture"][0] == pytest.approx([5.1, 7.1])


def test_the_dimension_by_hand_and_of_a_plane():
    # From 0, 1 and 3, the two neighbours' distances have the ratios 3, 2 and 1.5.
    expected = np.mean(2 / np.log([3, 2, 1.5]))
    assert mean_dimension(np.c_[[0.0, 1, 3]]) == pytest.approx(expected)
    plane = np.random.default_rng(0).random((500, 2)) @ np.eye(2, 5)
    assert mean_dimension(plane) == pytest.approx(2, abs=0.3)
    assert mean_dimension(np.ones((30, 2))) == mean_dimension(np.ones((1, 2))) == 0


@pytest.mark.parametrize(("lid", "level", "changed"), [(0.1, 0, []), (3, 0.5, [6, 7])])
def test_fedcorr_estimates_and_relabels_at_sites_of_high_lid(lid, level, changed):
    site = HandSite(leaning(-5, -5, -5, -5, 2, 3, 4, 5), [0] * 8, MIRROR)
    site.received["lid-mixture"], method = FILTER, site.method(FedCorr)
    fedcorr.measurements_of(site).update(
        lids=np.array([lid]), losses=np.repeat([0.1, 3], 4)
    )
    assert method.estimate(site).records["level"]["value"] == level
    assert np.flatnonzero(site.ledger.label).tolist() == changed
    method.relabel(site)
    assert site.ledger.label.sum() == (4 if level else 0)


def test_fedcorrs_proximal_term_grows_with_the_noise_level():
    moved = []
    for level in (0, 0.1):
        values = {"train.epochs": 2, "fedcorr.mixup": 0}
        site = HandSite([[0, 0]], [0], MIRROR, values)
        fedcorr.measurements_of(site)["level"] = np.array(level)
        moved.append(
            site.method(FedCorr).visit(site).records["weights"]["head.bias"][0]
        )
    assert moved[0] - moved[1] == pytest.approx(2 * 5 * 0.1 * 0.5)


def draw(round, count, kept=None):
    return Draw([*"abcde"], count, round, kept or {}, np.random.default_rng)


def test_sites_take_turns_and_fedcorrs_second_stage_has_the_clean_ones():
    for lap in (range(3), range(3, 6)):
        assert sorted(s for i in lap for s in in_turn(draw(i, 2))) == [*"abcde"]
    levels = {"levels": {"a": 0.5, "b": 0.1, "c": 0.0, "d": 0.11}}
    assert fedcorr.among_clean_sites(draw(0, 4, levels)) == ["b", "c"]
