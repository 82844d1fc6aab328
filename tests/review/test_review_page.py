"""The review page in real browsers, served and as a file."""

import re
import subprocess

import numpy as np
from playwright.sync_api import expect

from fedrnc.review.decisions import take_decisions
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.samples import Sample
from fedrnc.site.store.state import SiteState
from tests import farm
from tests.review.conftest import FEW, MANY, ODD
from tests.review.pages import card, decided, press, saved, view, written
from tests.tools import program


def test_a_card_shows_the_original_and_why_and_the_keys_reach_every_card(either, north):
    open_tab, hand_in = either
    page = open_tab()
    first = card(page, MANY[0])
    expect(first).to_contain_text(f"{north.parents[2]}/sites/north/{MANY[0]}")
    expect(first).to_contain_text("red → blue score 1.00")
    expect(first.locator(".near img")).to_have_count(6)
    assert first.locator(".near img").last.get_attribute("alt").startswith("1/blue/")
    expect(page.locator("main h2").last).to_have_text(f"Probably {farm.FORMULA}")

    press(page, "ArrowRight ArrowDown ArrowUp Space")
    picture = page.locator("dialog .picture img")
    expect(picture).to_have_js_property("naturalWidth", 900)
    expect(picture).to_have_js_property("naturalHeight", 300)
    press(page, "x Escape")  # decides in the enlarged picture, and goes on to the next
    expect(card(page, MANY[1])).to_be_focused()
    press(page, "t w o l f Escape")
    expect(card(page, MANY[1])).to_be_focused()
    expect(page.locator(".decided")).to_have_count(1)
    press(page, "t o w l Enter")
    press(page, "a " * 28 + "r a x x x")  # past the first page, the group and the end
    assert hand_in(page) == dict.fromkeys(MANY, "blue") | {
        MANY[0]: "",
        MANY[1]: "owl",
        FEW[0]: "007",
        FEW[1]: farm.FORMULA,
    }


def test_groups_undo_and_past_decisions(either, north):
    open_tab, hand_in = either
    page = open_tab()
    page.locator("#who").fill("Ann <b>")
    card(page, MANY[1]).get_by_role("button", name="Keep").dblclick()
    press(page, "Space Escape")
    page.get_by_role("button", name="Exclude the rest").first.click()
    page.locator("#undo").click()
    page.get_by_role("button", name="Accept the rest").first.click()
    expect(page.locator("main .card")).to_have_count(24 + 2)

    view(page, "No known class")
    expect(page.locator("main h2")).to_have_text(["Cluster 1", "Cluster 2"])
    cluster = page.locator("section").filter(has=page.locator(".path", has_text=ODD[0]))
    cluster.get_by_placeholder("Name the rest").fill("stone")
    press(page, "Enter")
    view(page, "Duplicates")
    card(page, "1/blue/copy.png").get_by_role("button", name="Exclude").click()
    view(page, "Worth a look")
    expect(page.locator("main h2")).to_have_text(["Perhaps blue"])
    expected = dict.fromkeys(MANY, "blue") | dict.fromkeys(ODD[:3], "stone")
    expected |= {MANY[1]: "red", "1/blue/copy.png": ""}
    assert hand_in(page) == expected

    written(north)
    page.reload()
    view(page, "Past decisions (34)")
    page.locator("#search").fill("GREY-50")
    expect(page.locator("main .card")).to_have_count(1)
    expect(card(page, ODD[0])).to_contain_text(
        re.compile(r"Now stone. Ann <b>, .*20\d\d")
    )
    card(page, ODD[0]).get_by_role("button", name="Withdraw").click()
    del expected[ODD[0]]
    assert hand_in(page) == expected
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_two_tabs_lose_nothing(either):
    open_tab, hand_in = either
    one, other = open_tab(), open_tab()
    card(one, MANY[0]).get_by_role("button", name="Accept").click()
    card(other, MANY[1]).get_by_role("button", name="Keep").click()
    expect(card(one, MANY[1])).to_contain_text("Now red")
    expect(card(other, MANY[0])).to_contain_text("Now blue")
    assert hand_in(other) == {MANY[0]: "blue", MANY[1]: "red"}


def test_an_old_page_reverts_nothing_but_its_own(north, tab, command, caplog):
    page, site = tab(written(north)), StoredSite(north)
    press(page, "ArrowRight a a")
    first = saved(page, north).rename(north.parent / "first.csv")
    take_decisions(site, first)
    farm.decide(north.parent, north, [f"{MANY[0]},exclude,"])
    card(page, MANY[1]).get_by_role("button", name="Keep").click()

    outcome = take_decisions(site, saved(page, north))
    assert [decision.file for decision, _ in outcome.stale] == [MANY[0]]
    first.rename("first.csv")
    north.parents[2].rename("farm")
    assert command("decide farm/run/sites/north first.csv") == 0
    assert f"stale, and not applied: {MANY[1]} has become 'red'" in caplog.text
    assert decided(north.parents[3] / "farm/run/sites/north") == {
        MANY[0]: "",
        MANY[1]: "red",
    }


def test_what_is_not_handed_in_outlasts_a_new_page(north, tab):
    page = tab(written(north))
    expect(page.locator("#about code")).to_have_text(
        f"fedrnc decide '{north}' decisions.csv"
    )
    press(page, "ArrowRight a")
    state = SiteState.load(north)
    state.ledger.suggested[:] = state.ledger.given  # the model doubts nothing now
    state.save(north)
    written(north)
    page.reload()
    view(page, "Past decisions (1)")
    expect(card(page, MANY[0])).to_contain_text("Now blue")
    take_decisions(StoredSite(north), saved(page, north))
    assert decided(north) == {MANY[0]: "blue"}


def test_decisions_from_a_page_of_format_1_are_taken_over(north, tab):
    page, notes = tab(written(north)), StoredSite(north).state.header
    old = [[MANY[0], {"decision": "retype", "label": "owl"}]]
    store = "([key, value]) => localStorage.setItem(key, JSON.stringify(value))"
    page.evaluate(store, [f"fedrnc north {notes.run}", old])
    page.reload()
    take_decisions(StoredSite(north), saved(page, north))
    assert decided(north) == {MANY[0]: "owl"}


def test_names_survive_a_spreadsheet(north, tab):
    names = ["007", "1.10", "1-2", "1E5", "TRUE", "MARCH1", "=1+1", "50%"]
    page = tab(written(north))
    press(page, "ArrowRight")
    for name in names:
        press(page, "t")
        page.keyboard.type(name + "\n")
    file, convert = saved(page, north), program("ssconvert")
    for source, target in [(file, "book.xlsx"), ("book.xlsx", "back.csv")]:
        subprocess.run([convert, source, target], cwd=north.parent, check=True)
    take_decisions(StoredSite(north), north.parent / "back.csv")
    assert decided(north) == dict(zip(MANY, names, strict=False))


def test_a_folder_that_has_moved_is_named_and_can_be_given(north, serve, tab):
    root = north.parents[2] / "sites/north"
    moved = root.rename(root.with_name("moved"))
    for place, width in [(None, 16), (moved, 640)]:
        page = tab(serve(north, place))
        picture = card(page, MANY[0]).locator(".picture img")
        expect(picture).to_have_js_property("naturalWidth", width)
        expect(page.locator(".warning")).to_have_count(0 if place else 1)


def test_a_decision_that_could_not_be_saved_is_tried_again(north, serve, tab):
    page, blocked = tab(serve(north)), north / "decisions.safetensors.partial"
    blocked.mkdir()
    press(page, "ArrowRight a")
    expect(page.locator("#alert")).to_contain_text("not being saved")
    expect(page.locator("#saved")).to_have_text("1 not saved")
    assert MANY[0] in saved(page, north).read_text()
    blocked.rmdir()
    expect(page.locator("#saved")).to_have_text("All saved")
    assert decided(north) == {MANY[0]: "blue"}


def test_a_large_site_is_drawn_a_little_at_a_time(north, serve, tab):
    state, count = SiteState.load(north), 20_000
    rows = state.ledger.append(1, np.zeros(count, int))
    state.ledger.suggested[rows[::4]], state.ledger.score[rows] = 1, 0.99
    state.samples += [Sample(f"2/{i}.png", "2", "007") for i in range(count)]
    state.save(north)
    page = tab(serve(north))
    group = page.locator("section", has_text="0 of 5,0")
    group.get_by_role("button", name="Accept the rest").click()
    expect(page.locator("#saved")).to_have_text("All saved")
    assert len(decided(north)) >= count // 4
    page.locator("#search").fill("2/1999")
    expect(page.locator("main .card")).to_have_count(11)


def test_an_old_page_knows_what_was_handed_in_from_it(north, tab):
    old = tab(written(north, "review"))
    press(old, "ArrowRight x")
    take_decisions(StoredSite(north), saved(old, north))
    first = (north.parent / "review/review.html").read_bytes()
    new = tab(written(north, "review"))
    expect(new.locator("#saved")).to_have_text("0 to hand in")
    (north.parent / "review/review.html").write_bytes(first)
    old.reload()
    old.get_by_role("button", name="Accept the rest").first.click()
    take_decisions(StoredSite(north), saved(old, north))
    assert decided(north) == dict.fromkeys(MANY, "blue") | {MANY[0]: ""}


def test_undoing_a_past_group_leaves_what_others_decided_since(north, serve, tab):
    page = tab(serve(north))
    page.get_by_role("button", name="Accept the rest").last.click()
    expect(page.locator("#saved")).to_have_text("All saved")
    view(page, "Past decisions")
    farm.decide(north.parent, north, [f"{FEW[0]},exclude,"])
    expect(card(page, FEW[0])).to_contain_text("Excluded")
    page.get_by_role("button", name="Undo these").click()
    expect(page.locator("#alert")).to_contain_text("1 had been changed since")
    expect(page.locator("#saved")).to_have_text("All saved")
    assert decided(north) == {FEW[0]: ""}
