"""From a class that nobody has named to its name at every site, under secure sums."""

import csv

import numpy as np
from PIL import Image

from fedrnc.cli.models import listing
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import StoredSite
from tests import farm
from tests.pictures import put

SUMS = {"method": "fedrnc-sums", "privacy.secure-sum": True, "data.hold-out": None}
SITES, HOSTS = ("north", "south", "west"), ("red", "green", "blue")
COLOURS = {name: farm.COLOURS[name] for name in HOSTS}
COLOURS |= {"yellow": (200, 200, 30), "cyan": (30, 200, 200), "violet": (200, 30, 200)}


def fill(site, rng):
    """Give a site 16 images of each class, and 9 violet ones under three labels."""
    known = [(name, name) for name in COLOURS if name != "violet"] * 16
    for i, (label, colour) in enumerate(known + [(h, "violet") for h in HOSTS] * 3):
        patches = rng.integers(-30, 50, (4, 4, 3)).repeat(4, axis=0).repeat(4, axis=1)
        picture = Image.fromarray((patches + COLOURS[colour]).astype(np.uint8))
        put(site / label / f"{colour}-{i}.png", picture)


def review(folder, site):
    """The rows of a site's review.csv: those of the violet images, and the others."""
    write_review(StoredSite(folder / "run/sites" / site), folder / site)
    with (folder / site / "review.csv").open(encoding="utf-8-sig") as table:
        rows = [*csv.DictReader(table)]
    violet = [row for row in rows if "violet" in row["file"]]
    return violet, [row for row in rows if row not in violet]


def test_a_scattered_class_is_one_cluster_and_one_sites_name_spreads(tmp_path, frozen):
    for seed, site in enumerate(SITES):
        fill(tmp_path / "sites" / site, np.random.default_rng(seed))
    farm.train(tmp_path, frozen | SUMS)
    for site in SITES:
        violet, others = review(tmp_path, site)
        assert [(r["cluster"], r["status"], r["score"]) for r in violet] == 9 * [
            ("1", "no known class", "")
        ]
        assert "1" not in {row["cluster"] for row in others}

    lines = [f"{row['file']},retype,violet" for row in review(tmp_path, "north")[0]]
    farm.decide(tmp_path, tmp_path / "run/sites/north", lines)
    assert "violet" in farm.train(tmp_path, frozen | SUMS, resume=True)["classes"]
    assert listing(tmp_path / "run")["in_use"] == 2
    for site in SITES[1:]:
        violet, others = review(tmp_path, site)
        assert [(r["suggested label"], r["status"]) for r in violet] == 9 * [
            ("violet", "suspect")
        ]
        assert "violet" not in {row["suggested label"] for row in others}
