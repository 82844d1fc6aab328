"""The review page, in a real browser."""

import base64
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from fedrnc.review.decisions import take_decisions
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import StoredSite
from fedrnc.sites.samples import Sample
from tests import farm

QUIET = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("no Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: dialog.accept())

    def open_page(site):
        write_review(site, tmp_path / "review")
        page.goto((tmp_path / "review/review.html").as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []


def save(page, site):
    with page.expect_download() as download:
        page.get_by_text("Save decisions").click()
    return take_decisions(site, download.value.path())


def test_a_person_decides_and_the_saved_file_is_taken_in(show, farm_copy):
    site = StoredSite(farm_copy / "run/sites/north")
    ledger, files = site.state.ledger, [sample.file for sample in site.samples]
    odd, gone = (np.flatnonzero((ledger.given == 0) & ~ledger.buffered)[:2]).tolist()
    ledger.suggested[[odd, gone]] = 1, -1
    (farm_copy / "sites/north" / files[gone]).unlink()
    page = show(site)

    titles = ["red → blue", f"{farm.FORMULA} → red", "Match no known class"]
    expect(page.locator("summary b")).to_have_text(titles)
    group = page.locator("details").first
    expect(group.locator(".examples img")).to_have_count(4)
    expect(group).to_contain_text("This site has no trusted image of blue")
    expect(page.locator("details").nth(1).locator(".examples img")).to_have_count(8)
    expect(page.locator("details").last).to_contain_text("file deleted")

    cards = group.locator(".card")
    jpeg = base64.b64decode(
        cards.first.locator("img").get_attribute("src").split(",")[1]
    )
    assert np.asarray(Image.open(BytesIO(jpeg))).mean((0, 1)).argmax() == 2  # blue
    names = [cards.nth(i).locator("img").get_attribute("alt") for i in range(4)]
    cards.first.get_by_text("Accept").click()
    cards.nth(1).focus()
    page.keyboard.type("rxt@new, class\n")
    page.locator("details").nth(1).get_by_text("Reject the rest shown").click()
    page.reload()
    expect(page.locator("#count")).to_have_text("5 of 6 decided")

    labels = ["blue", "red", "", "@new, class"]
    assert save(page, site) == {
        **dict(zip(names, labels, strict=True)),
        files[odd]: farm.FORMULA,
    }


def test_five_thousand_suspects_are_drawn_a_page_at_a_time(show, farm_copy):
    site, count = StoredSite(farm_copy / "run/sites/north"), 5000
    ledger, rng = site.state.ledger, np.random.default_rng(0)
    site.samples += [Sample(f"2/{i}.png", "2", "red") for i in range(count)]
    rows = ledger.append(1, np.ones(count, int))
    ledger.suggested[rows], ledger.score[rows] = (
        rng.choice([0, 2], count),
        rng.random(count),
    )
    ledger.buffered[rows] = True
    pictures = rng.integers(0, 255, (count, 16, 16, 3), dtype=np.uint8)
    site.state.buffer = np.concatenate([site.state.buffer, pictures])
    page = show(site)

    expect(page.locator("#count")).to_have_text("0 of 5004 decided")
    expect(page.locator(".card")).to_have_count(96)
    group = page.locator("details").first
    group.get_by_text("Show more").click()
    group.get_by_text("Accept the rest shown").click()
    page.get_by_placeholder("Find a class").fill("BLUE")
    expect(page.locator("details:visible")).to_have_count(1)
    assert len(save(page, site)) == 96
