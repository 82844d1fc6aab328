"""The served page while things change: fits, other people, and its own server."""

import socket
import stat

import httpx
from playwright.sync_api import expect

from fedrnc.review.address import ADDRESS
from fedrnc.review.verdicts import StoredSite
from tests.review.conftest import MANY
from tests.review.pages import button, card, decided, editing, press, view

RED, RENAMED = "1/red/red-1.png", "1/red/renamed.png"


def test_an_open_page_follows_a_fit_and_a_renamed_file(north, serve, tab):
    page = tab(serve(north))
    card(page, MANY[1]).focus()
    press(page, "Space")
    with editing(north) as (state, rows):
        samples, ledger, [row] = state.samples, state.ledger, rows([MANY[1]])
        samples[row] = samples[row]._replace(file=RENAMED)
        state.samples = samples
        ledger.suggested[rows(MANY[2:])] = ledger.given[rows(MANY[2:])]
        ledger.suggested[rows([RED])] = ledger.suggested[row]
    expect(page.locator("dialog #alert")).to_contain_text("The site has new verdicts")
    button(page.locator("dialog"), "Keep").click()
    expect(page.locator("#saved")).to_have_text("All saved")
    expect(page.locator("dialog .card")).to_contain_text("Now red")
    assert decided(north) == {RENAMED: "red"}

    press(page, "Escape ArrowLeft")  # and once the person pauses, it needs no click
    expect(card(page, RED)).to_contain_text("red → blue")
    expect(page.locator("#views")).to_contain_text("Suspects (4)")
    expect(page.locator("#note")).to_contain_text("1 more image to look at")
    expect(card(page, MANY[0])).to_be_focused()


def test_a_learned_decision_that_is_withdrawn_is_no_suggestion(north, serve, tab):
    page = tab(address := serve(north))
    press(page, "ArrowRight a")
    expect(page.locator("#saved")).to_have_text("All saved")
    with editing(north) as (state, rows):
        samples, [row] = state.samples, rows([MANY[0]])
        samples[row] = samples[row]._replace(decision="blue")
        state.samples = samples
    page.goto(address)
    view(page, "Past decisions")
    button(card(page, MANY[0]), "Withdraw").click()
    expect(card(page, MANY[0])).to_contain_text("red not scored yet")
    expect(page.locator("#views")).to_contain_text("Suspects (31)")


def test_nobody_replaces_a_decision_unawares_or_is_overruled_untold(north, serve, tab):
    ann, bob = tab(address := serve(north)), tab(address)
    ann.locator("#who").fill("Ann")
    bob.locator("#who").fill("Bob")
    button(card(ann, MANY[0]), "Accept").click()
    expect(card(bob, MANY[0])).to_contain_text("Now blue")
    button(card(bob, MANY[0]), "Exclude").click()
    expect(bob.locator("#alert")).to_contain_text(
        f"Ann had already decided {MANY[0]} (now blue)"
    )
    assert decided(north) == {MANY[0]: "blue"}
    button(bob, "Use mine").click()
    expect(ann.locator("#alert")).to_contain_text(
        f"Bob changed your decision on {MANY[0]} (now excluded)"
    )
    assert decided(north) == {MANY[0]: ""}


def test_decisions_outlast_an_outage_and_a_closed_tab(north, serve, tab):
    page = tab(address := serve(north))
    press(page, "ArrowRight Space")
    serve.stop()
    press(page, "a x")
    expect(page.locator("dialog #alert")).to_contain_text("not being saved")
    expect(button(page, "Save them as a file")).to_be_in_viewport()
    expect(page.locator("#saved")).to_have_text("2 not saved")
    page.close()

    assert serve(north) == address
    page = tab(address)
    expect(page.locator("#saved")).to_have_text("All saved")
    assert decided(north) == {MANY[0]: "blue", MANY[1]: ""}
    assert page.evaluate("localStorage.length") == 0


def test_a_taken_port_gives_a_new_address_with_a_new_token(north, serve):
    first = httpx.URL(serve(north))
    assert (
        stat.S_IMODE((StoredSite(north).folders.shared / ADDRESS).stat().st_mode)
        == 0o600
    )
    serve.stop()
    with socket.create_server(("127.0.0.1", first.port)):
        second = httpx.URL(serve(north))
    assert second.port != first.port and second.path != first.path
