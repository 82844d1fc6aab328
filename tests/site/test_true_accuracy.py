"""A run on wrong labels: its figure, what it sends, and its spot check."""

import csv

import numpy as np
import pytest

from fedrnc.results.summary import closing_lines
from fedrnc.review.outputs import write_review
from fedrnc.review.status import site_status
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.state import SiteState
from tests import farm

SUMS = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 4, "data.hold-out": None}
SUMS |= {"privacy.blur": False}
COLOURS = "red", "green", "blue"


def fill(site, wrong, start):
    """Give a site 21 images of each colour, with so many under each other label."""
    for colour in COLOURS:
        first = start
        for label in COLOURS:
            count = 21 - 2 * wrong if label == colour else wrong
            farm.add(site / label, colour, count, first, farm.patchwork)
            first += count


def test_a_run_allows_for_wrong_labels_and_learns_from_a_spot_check(tmp_path, frozen):
    fill(tmp_path / "sites/north", 2, 0)
    fill(tmp_path / "sites/south", 0, 100)
    fill(tmp_path / "sites/west", 7, 200)
    farm.add(tmp_path / "sites/south/grey", "grey", 2, draw=farm.patchwork)
    farm.add(tmp_path / "sites/west/grey", "grey", 1, draw=farm.patchwork)
    first, west = farm.train(tmp_path, frozen | SUMS), tmp_path / "run/sites/west"
    south = SiteState.load(tmp_path / "run/sites/south")
    assert not south.ledger.held_out.any()
    grey, told = south.header.classes.index("grey"), south.header.summary
    assert not np.any([*told.held_out[grey], *told.tally[grey]])
    assert grey not in [label for label, *_ in told.confusions]

    basis = first["basis"]
    assert (basis["images"], basis["untold"], basis["checked"]) == (126, 1, 0)
    assert basis["agreement"] == pytest.approx(100 * 114 / 126)
    assert first["accuracy"] > 97
    assert site_status(west)["gain"]["federation"] is None
    said = "\n".join(closing_lines(first, tmp_path))
    assert "At 1 site(s), labels and model disagree" in said and "spot checks" in said

    assert "2 of the 192 test images have a copy" in said

    write_review(StoredSite(west), tmp_path / "review")
    with (tmp_path / "review/review.csv").open(encoding="utf-8-sig") as table:
        asked = [row["file"] for row in csv.DictReader(table) if row["spot check"]]
    assert len(asked) == 12
    farm.decide(
        tmp_path, west, [f"{f},retype,{f.split('/')[1].split('-')[0]}" for f in asked]
    )
    later = farm.train(tmp_path, frozen | SUMS, resume=True)
    assert (later["basis"]["untold"], later["accuracy"] > 95) == (0, True)
    gain = site_status(west)["gain"]
    assert gain["checked"] >= 12 and gain["gain"] > 5
    assert not any(verdict.asked for verdict in StoredSite(west).verdicts())
