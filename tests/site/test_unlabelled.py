"""Unlabelled images are kept and get a proposal, and count once a person decides."""

import shutil

import pytest

from fedrnc.base.errors import UserError
from fedrnc.review.verdicts import Status, StoredSite
from tests import farm
from tests.grid import DirectGrid, run

SUMS = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 8}
METHODS = {
    "sums": SUMS,
    "budget": SUMS | {"privacy.epsilon": 50},
    "paper": {"method": "fedrnc", "train.rounds": 3},
    "plus": {"method": "fedrnc-plus", "train.rounds": 3},
}


class Farm:
    def __init__(self, folder, frozen):
        self.folder, self.sites = folder, folder / "sites"
        self.values = frozen | {"tasks": None, "data.sites": str(self.sites)}
        self.values |= {"fedrnc.min-samples": 3, "data.hold-out": 0.2}
        for start, site in enumerate(("north", "south")):
            for colour in ("red", "blue"):
                self.add(f"{site}/1/{colour}", colour, 14, 20 * start)

    def add(self, folder, colour, count, start):
        farm.add(self.sites / folder, colour, count, start, farm.patchwork)

    def add_unlabelled(self):
        for start, folder in enumerate(("north/unlabelled", "west/no_label"), 1):
            for colour in ("red", "blue"):
                self.add(folder, colour, 5, 100 * start)

    def run(self, values, out="run", resume=False):
        grid = DirectGrid.simulating(len([*self.sites.iterdir()]))
        return run(self.folder / out, self.values | values, grid, resume)

    def state(self, site):
        return self.folder / "run/sites" / site

    def unlabelled(self, site):
        return [v for v in StoredSite(self.state(site)).verdicts() if not v.given]


@pytest.fixture
def place(tmp_path, frozen):
    return Farm(tmp_path, frozen)


@pytest.mark.parametrize("method", METHODS)
def test_they_get_a_proposal_and_leave_the_test_and_the_doubts_alone(place, method):
    without = place.run(METHODS[method], "without")
    place.add_unlabelled()
    result = place.run(METHODS[method])
    assert result["classes"] == without["classes"]
    for site in ("north", "west"):
        verdicts = place.unlabelled(site)
        assert [v.status for v in verdicts] == [Status.UNLABELLED] * 10
        assert all(v.suggested in ("red", "blue") and v.score <= 0.5 for v in verdicts)
        if method == "sums":
            assert all(v.suggested in v.file for v in verdicts)
        assert StoredSite(place.state(site)).state.ledger.unlabelled.sum() == 10
    ours, theirs = (
        StoredSite(place.folder / out / "sites/north").state.header
        for out in ("run", "without")
    )
    if method != "budget":  # under which nothing is counted
        assert ours.gain.images == theirs.gain.images
        counted = theirs.summary.doubts.model_copy(update={"unlabelled": 10})
        assert ours.summary.doubts == counted


@pytest.mark.parametrize("method", ["sums", "paper"])
def test_a_decision_makes_an_ordinary_sample_until_it_is_withdrawn(place, method):
    place.add_unlabelled()
    place.run(METHODS[method])
    blues = [f"no_label/blue-{i}.png" for i in range(200, 204)]
    lines = [
        *(f"{file},retype,navy" for file in blues),
        "no_label/red-200.png,exclude,",
    ]
    farm.decide(place.folder, place.state("west"), lines)
    assert "navy" in place.run(METHODS[method], resume=True)["classes"]
    site = StoredSite(place.state("west"))
    ledger = site.state.ledger
    assert (ledger.unlabelled.sum(), ledger.trusted.sum()) == (5, 4)
    assert not ledger.held_out.any()
    assert {v.suggested for v in site.verdicts() if v.file in blues} == {"navy"}

    farm.decide(place.folder, place.state("west"), [f"{blues[0]},withdraw,"])
    verdict = farm.verdicts(place.state("west"))[blues[0]]
    assert (verdict.status, verdict.suggested) == (Status.UNLABELLED, "")
    place.run(METHODS[method], resume=True)
    assert StoredSite(place.state("west")).state.ledger.unlabelled.sum() == 6


def test_a_copy_of_a_test_image_is_neither_tested_nor_learned_from(place):
    shutil.copytree(place.sites / "north/1", place.sites / "north/unlabelled")
    place.run(SUMS)
    state = StoredSite(place.state("north")).state
    ledger = state.ledger
    tested = (ledger.held_out & ~ledger.unlabelled).sum()
    assert 0 < tested == (ledger.held_out & ledger.unlabelled).sum()
    assert tested <= state.header.gain.images <= (~ledger.unlabelled).sum()


def test_new_ones_start_no_task_of_an_incremental_method(place):
    first = place.run(METHODS["paper"])
    place.add("north/unlabelled", "red", 5, 100)
    again = place.run(METHODS["paper"], resume=True)
    assert again["weights_sha256"] == first["weights_sha256"]
    assert [v.suggested for v in place.unlabelled("north")] == [""] * 5
    place.add("north/2/green", "green", 14, 0)
    place.run(METHODS["paper"], resume=True)
    assert [v.score >= 0 for v in place.unlabelled("north")] == [True] * 5


def test_they_do_not_hide_that_a_task_is_gone(place):
    place.add("north/unlabelled", "red", 40, 100)
    place.run(SUMS)
    shutil.rmtree(place.sites / "north/1")
    with pytest.raises(UserError, match="all images of task 1 are gone"):
        place.run(SUMS, resume=True)


def test_what_they_add_passes_a_secure_sum_with_a_site_of_nothing_else(place):
    place.add_unlabelled()
    values = {"method": "fedrnc-sums", "privacy.secure-sum": True}
    values |= {"fedrnc-sums.exchanges": 16}
    ours = place.run(values)
    without = place.run(values | {"fedrnc-sums.proposals": False}, "without")
    assert ours["weights_sha256"] != without["weights_sha256"]
    assert place.unlabelled("west")[0].suggested in ("red", "blue")
