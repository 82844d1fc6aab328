"""What the review says while a fit runs, and of decisions that a fit has learned."""

import csv

import pytest

from fedrnc.review.labels import write_labels
from fedrnc.review.verdicts import Status, StoredSite
from tests import farm
from tests.grid import DirectGrid
from tests.review.pages import card, view

QUICK = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 6, "fedrnc.min-samples": 3}
RED = "1/red/red-1.png"


@pytest.fixture
def fit(tmp_path, frozen):
    """Runs or resumes, and returns what `see` finds at north after each message."""
    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "sites/north/2/grey", "grey", 8)

    def run(see=farm.verdicts):
        resume, seen = (tmp_path / "run").exists(), []

        def look(message, answer):
            reply = answer()
            if resume:
                seen.append(see(tmp_path / "run/sites/north"))
            return reply

        grid = DirectGrid.simulating(2, intercept=look)
        values = {"data.sites": str(tmp_path / "sites"), "tasks": None}
        farm.run(tmp_path / "run", frozen | QUICK | values, grid, resume)
        return seen

    return run


def test_the_last_verdicts_stand_in_but_never_a_withdrawn_decision(fit, tmp_path):
    north = tmp_path / "run/sites/north"
    fit()
    farm.decide(tmp_path, north, [f"{RED},retype,blue"])
    for verdicts in fit():
        assert all(verdicts[file].doubted for file in farm.PLANTED)

    farm.decide(tmp_path, north, [f"{RED},withdraw,"])
    write_labels(StoredSite(north), tmp_path / "labels.csv")
    with (tmp_path / "labels.csv").open(encoding="utf-8-sig") as file:
        assert [RED, "red", "red", "given", "", "not scored yet"] in csv.reader(file)
    *during, after = (verdicts[RED] for verdicts in fit())
    assert "blue" not in {verdict.suggested for verdict in during}
    assert (after.status, after.suggested) == (Status.OK, "red")


def test_a_page_that_is_loaded_during_a_fit_has_its_cards(fit, tmp_path, serve, tab):
    def load(north):
        header = StoredSite(north).state.header
        if header.fit_number == first or not header.open or shown:
            return
        view(page := tab(address), "Best first")
        shown.extend(card(page, file).count() for file in farm.PLANTED)

    fit()
    address, shown = serve(north := tmp_path / "run/sites/north"), []
    first = StoredSite(north).state.header.fit_number
    farm.decide(tmp_path, north, [f"{RED},exclude,"])
    fit(load)
    assert shown == [1] * len(farm.PLANTED)
