"""Working on the review page as a person does, and changing the site behind it."""

from contextlib import contextmanager

from playwright.sync_api import expect

from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.state import SiteState

expect.set_options(timeout=20_000)


def decided(north):
    site = StoredSite(north)
    found = site.files.in_force(site.log.read())
    return {site.samples[row].file: entry.label for row, entry in found.items()}


def card(page, file):
    return page.locator("main .card").filter(has=page.locator(".path", has_text=file))


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def view(page, name):
    page.locator("#views button", has_text=name).click()


def written(north, name="review"):
    write_review(StoredSite(north), north.parent / name)
    return (north.parent / name / "review.html").as_uri()


def saved(page, north):
    with page.expect_download() as download:
        page.locator("#save").click()
    download.value.save_as(file := north.parent / "decisions.csv")
    return file


@contextmanager
def editing(north):
    """Yields the state, and a function that finds files' rows. Then saves it."""
    state = SiteState.load(north)
    files = [sample.file for sample in state.samples]
    yield state, lambda some: [files.index(file) for file in some]
    state.save(north)
