"""The page's means of work: selecting, look-alikes, examples, keys, search and zoom."""

import json
import math
import unicodedata

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.review.labels import write_labels
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import Status, StoredSite, Verdict
from fedrnc.review.wording import reason
from tests import farm
from tests.pictures import put
from tests.review.conftest import FEW, MANY, ODD
from tests.review.pages import button, card, editing, press, view

BLUE = [f"1/blue/blue-{i}.png" for i in range(60, 64)]
GREY = [f"1/007/grey-{i}.png" for i in range(3)]


def test_several_cards_are_decided_at_once(either):
    open_tab, hand_in = either
    page = open_tab()
    card(page, MANY[1]).get_by_label("Select").click()
    card(page, MANY[4]).get_by_label("Select").click(modifiers=["Shift"])
    card(page, MANY[2]).locator(".picture").click()
    expect(page.locator("#selection b")).to_have_text("3 selected")
    page.get_by_placeholder("Name these").fill("owl")
    press(page, "Enter")
    expect(page.locator("#selection")).to_be_hidden()

    card(page, MANY[5]).focus()
    press(page, "Shift+ArrowRight Shift+ArrowRight s x")  # the last is unselected again
    press(page, "g r u")  # the whole group, drawn or not, and one step undoes it
    press(page, "g")
    expect(page.locator("#selection b")).to_have_text("25 selected")
    view(page, "Worth a look")  # nothing stays selected out of sight
    expect(page.locator("#selection")).to_be_hidden()
    assert hand_in(page) == dict.fromkeys(MANY[5:7], "") | {
        MANY[i]: "owl" for i in (1, 3, 4)
    }


def test_look_alikes_and_examples_can_be_decided(either, north):
    open_tab, hand_in = either
    page = open_tab()
    example = card(page, MANY[1]).locator(".near img").last
    file = example.get_attribute("alt")
    example.click()
    expect(page.locator("dialog .path")).to_contain_text(file)
    press(page, "x Escape")
    expect(card(page, MANY[1])).to_be_focused()
    expect(page.locator(f'main .near img[alt="{file}"]')).to_have_count(0)

    view(page, "No known class")
    button(card(page, ODD[0]), "More like this").click()
    expect(page.locator("main h2")).to_have_text([f"More like {ODD[0]}"])
    paths = page.locator("main .path").all_text_contents()[:6]
    assert {path.partition("north/")[2] for path in paths} == {*ODD[:3], *GREY}
    press(page, "Shift+ArrowRight " * 5 + "t o w l Enter Escape")
    expect(page.locator("main h2")).to_have_count(1)
    expect(page.locator("#views [aria-pressed=true]")).to_have_text(
        "No known class (3)"
    )
    assert hand_in(page) == dict.fromkeys(ODD[:3] + GREY, "owl") | {file: ""}


def test_groups_go_by_the_suggestion_and_small_ones_share_a_row(north, serve, tab):
    with editing(north) as (state, rows):
        ledger, index = state.ledger, state.header.classes.index
        ledger.suggested[rows(MANY)] = ledger.given[rows(MANY)]
        some = rows([BLUE[0], GREY[0], MANY[0], GREY[1]])
        ledger.suggested[some] = [*map(index, ("007", "blue", "blue", "red"))]
        ledger.score[some], ledger.score[rows(FEW)] = [0.99, 0.8, 0.7, 0.6], 0.5
    page = tab(serve(north))
    titles = [f"Probably {name}" for name in ("007", "blue", "red", farm.FORMULA)]
    expect(page.locator("main h2")).to_have_text(titles)
    expect(page.locator("main .card b").nth(1)).to_have_text("007 → blue")
    expect(page.locator("main .card b").nth(2)).to_have_text("red → blue")
    tops = [one.bounding_box()["y"] for one in page.locator("main .card").all()]
    assert tops[0] == tops[3] < tops[4]


def test_a_typed_label_is_kept_until_it_is_entered(either):
    open_tab, hand_in = either
    page = open_tab()
    card(page, MANY[0]).get_by_placeholder("Other label").fill("owl")
    page.get_by_placeholder("Name the rest").last.fill("frog")
    view(page, "Worth a look")
    expect(page.locator("#saved")).to_have_text("2 typed labels not entered")
    expect(page.locator("#alert")).to_contain_text(f'You typed "owl" for {MANY[0]}')
    button(page, "Enter it").click()
    view(page, "Suspects")
    expect(page.get_by_placeholder("Name the rest").last).to_have_value("frog")
    button(page, "Discard it").click()
    assert hand_in(page) == {MANY[0]: "owl"}


def test_keys_go_on_to_the_next_view_on_any_layout(either, north):
    name = "1/red/" + unicodedata.normalize("NFD", "Crème brûlée.png")
    with editing(north) as (state, rows):
        samples, [row] = state.samples, rows([MANY[9]])
        samples[row] = samples[row]._replace(file=name)
        state.samples = samples
    open_tab, hand_in = either
    page = open_tab()

    def type_on_layout(key, code):
        page.locator(":focus").dispatch_event("keydown", {"key": key, "code": code})

    card(page, FEW[0]).focus()
    type_on_layout("ф", "KeyA")
    type_on_layout("ч", "KeyX")
    expect(page.locator("#end")).to_contain_text("On to Worth a look")
    press(page, "ArrowRight")
    expect(card(page, "red-0.png")).to_contain_text(
        "red, or blue? probably right, but it resembles blue"
    )
    type_on_layout("к", "KeyR")
    press(page, "Enter")
    expect(page.locator("main .card:focus")).to_contain_text("no known class")
    press(page, "1")
    expect(card(page, MANY[0])).to_be_focused()
    type_on_layout(".", "Slash")
    expect(page.locator("#search")).to_be_focused()
    for text in ("CRÈME", "e brulee"):
        page.locator("#search").fill(text)
        press(page, "Enter")
        expect(page.locator("main .path")).to_contain_text([name])
        expect(page.locator("main .card")).to_have_count(1)
    assert hand_in(page) == {FEW[0]: farm.FORMULA, FEW[1]: "", "1/red/red-0.png": "red"}


def test_the_zoom_reaches_the_pixels_of_a_large_picture(tmp_path, serve, tab):
    farm.add(tmp_path / "sites/north/red", "red", 3)
    put(tmp_path / "sites/north/blue/wide.png", Image.new("RGB", (6000, 200), "blue"))
    farm.train(tmp_path, {"method": "replay", "train.rounds": 1, "data.hold-out": 0})
    page = tab(serve(tmp_path / "run/sites/north"))
    page.locator("#search").fill("wide")
    press(page, "Enter Space")
    picture = page.locator("dialog .picture img")
    expect(picture).to_have_js_property("naturalWidth", 6000)
    fitted = picture.bounding_box()["width"]
    for width in (6000, 18000, fitted):
        press(page, "z")
        assert picture.bounding_box()["width"] == width


def test_a_proposal_becomes_a_label_only_when_it_is_accepted(either, north):
    with editing(north) as (state, rows):
        ledger, samples, some = state.ledger, state.samples, rows(BLUE[:3])
        for row in some:
            samples[row] = samples[row]._replace(given="")
        state.samples, ledger.given[some] = samples, NO_CLASS
        ledger.suggested[some[2]], ledger.score[some] = NO_CLASS, [0.3, 0.2, math.nan]
    open_tab, hand_in = either
    page = open_tab()
    view(page, "Unlabelled (3)")
    assert {*page.locator("main h2").all_text_contents()} == {
        "Proposed: blue",
        "No proposal",
    }
    expect(card(page, BLUE[0])).to_contain_text("No label → blue")
    expect(page.locator("main").get_by_role("button", name="Keep")).to_have_count(0)
    button(card(page, BLUE[0]), "Accept").click()
    assert hand_in(page) == {BLUE[0]: "blue"}

    write_labels(site := StoredSite(north), table := north.parent / "labels.csv")
    assert f"{BLUE[0]},,blue,person,,decided" in table.read_text()
    assert f"{BLUE[1]},,,none,blue,unlabelled" in table.read_text()
    write_review(site, north.parent, tasks=True)
    tasks = json.loads((north.parent / "label-studio.json").read_text())
    [task] = (one for one in tasks if one["data"]["file"] == BLUE[1])
    assert "has no label. Suggested: blue." in task["data"]["about"]
    assert task["predictions"][0]["result"][0]["value"] == {"choices": ["blue"]}


@pytest.mark.parametrize(
    ("status", "score", "said"),
    [
        (Status.LOOK, 0.004, "probably right, but it resembles plum"),
        (Status.LOOK, 0.34, "34% likely wrong"),
        (Status.SUSPECT, 0.9999, "over 99% likely wrong"),
        (Status.UNKNOWN, 0.001, "no known class"),
        (Status.UNKNOWN, 0.8, "no known class, 80% likely wrong"),
        (Status.UNLABELLED, 0.2, "80% likely"),
        (Status.PENDING, np.nan, "not scored yet"),
    ],
)
def test_no_figure_contradicts_its_card(status, score, said):
    assert reason(Verdict(0, "a", "1", "peach", "plum", score, status), True) == said
