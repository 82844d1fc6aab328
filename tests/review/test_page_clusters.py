"""Candidates for an unnamed class: shown, named and dismissed."""

import numpy as np
import pytest
from playwright.sync_api import expect

from fedrnc.review.verdicts import Status, StoredSite
from fedrnc.site.store.clusters import CLUSTERS, Clusters
from tests import farm
from tests.review.conftest import MANY, ODD
from tests.review.pages import button, card, editing, press, view

GREY = [f"1/007/grey-{i}.png" for i in range(3)]
SCATTERED = [*GREY, *ODD[:3], MANY[1]]
HIDDEN = [f"1/red/red-{i}.png" for i in (1, 2)]


def discover(state_folder, *members):
    """Store these candidates, of which the first is scattered, as a fit would."""
    with editing(state_folder) as (state, rows):
        places = np.repeat(np.arange(len(members)), [*map(len, members)])
        found = np.concatenate([*map(rows, members)])
        scattered, others = np.array([True, False]), np.array([2, 0])
        state.stored[CLUSTERS] = vars(Clusters(found, places, scattered, others))


@pytest.fixture
def north(north):
    discover(north, SCATTERED, HIDDEN)
    return north


def test_a_cluster_is_named_in_one_step(either):
    open_tab, hand_in = either
    page = open_tab()
    first, second = page.locator("section").all()
    expect(first).to_contain_text("under red (4), 007 (3). 2 other sites have such")
    expect(second.locator("h2")).to_have_text("Cluster 2: is this really red?")
    expect(second.locator(".head img").first).to_be_visible()
    assert not second.locator(f'.head img[alt="{HIDDEN[1]}"]').count()

    view(page, "Suspects (31)")
    page.locator("main .card").last.scroll_into_view_if_needed()
    expect(page.locator("main .card").last).to_contain_text("No trusted 007 here")
    view(page, "No known class (3)")
    expect(page.locator("main h2")).to_have_text(["In no cluster"])

    view(page, "Unnamed classes")
    button(first, "Select").click()
    card(page, MANY[1]).get_by_label("Select").click()
    press(page, "t s t o n e Enter")
    second.get_by_placeholder("Name the rest").fill("BLUE")
    press(page, "Enter")
    named = dict.fromkeys(SCATTERED[:-1], "stone") | dict.fromkeys(HIDDEN, "blue")
    assert hand_in(page) == named


def test_a_dismissal_changes_no_label_and_can_be_undone(either, north):
    def shown():
        return [candidate.number for candidate in StoredSite(north).candidates()]

    open_tab, hand_in = either
    page = open_tab()
    button(page, "Dismiss").first.click()
    expect(page.locator("main h2").last).to_have_text("Cluster 1: dismissed")
    expect(page.locator("#views")).to_contain_text("Suspects (32)")
    expect(page.locator("#views")).to_contain_text("Past decisions (0)")
    assert (hand_in(page), shown()) == ({}, [2])
    verdicts = farm.verdicts(north)
    assert (verdicts[GREY[0]].status, verdicts[GREY[0]].cluster) == (Status.OK, None)
    assert verdicts[MANY[1]].suggested == "blue"

    page.reload()
    view(page, "Unnamed classes (1)")
    button(page, "Restore").click()
    expect(page.locator("#views")).to_contain_text("Suspects (31)")
    button(page, "Dismiss").last.click()
    press(page, "u")
    assert (hand_in(page), shown()) == ({}, [1, 2])


def test_a_dismissal_outlasts_renamed_files_a_new_run_and_other_members(farm_copy):
    north, files = farm_copy / "run/sites/north", farm.PLANTED
    farm.decide(farm_copy, north, [f"{file},dismiss," for file in files[:3]])
    farm.decide(farm_copy, north, [f"{files[0]},reject,"])
    farm.move(farm_copy / "sites/north", files[1], moved := "1/red/moved.png")
    (farm_copy / "run").rename(farm_copy / "old")
    farm.train(farm_copy, {"train.rounds": 1})

    discover(north, [files[0], moved, files[3]])
    assert (site := StoredSite(north)).candidates() == []
    assert [s.file for s in site.samples if s.decision is not None] == files[:1]
    discover(north, [files[0], files[3]])
    assert len(StoredSite(north).candidates()) == 1
