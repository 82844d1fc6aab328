"""Make review.png from a small run on drawn shapes: `python docs/screenshot.py`."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

import fedrnc
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import StoredSite

CORNERS = {"triangle": 3, "square": 4, "disc": 60}


def draw(shape: str, rng: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (400, 300), tuple(rng.integers(190, 255, 3)))
    circle = (
        *rng.integers((170, 130), (230, 170)).tolist(),
        int(rng.integers(70, 110)),
    )
    colour, turn = tuple(rng.integers(0, 170, 3)), int(rng.integers(90))
    ImageDraw.Draw(image).regular_polygon(circle, CORNERS[shape], turn, colour)
    return image


with TemporaryDirectory() as scratch:
    rng, folder = np.random.default_rng(0), Path(scratch)
    for number in range(150):
        shape = [*CORNERS][number % 3]
        label = [*CORNERS][(number + 1) % 3] if number % 13 == 0 else shape
        (place := folder / "sites/north" / label).mkdir(parents=True, exist_ok=True)
        draw(shape, rng).save(place / f"IMG_{number:03}.png")
    fedrnc.run("photos", {"data.sites": folder / "sites"}, folder / "run")
    write_review(StoredSite(folder / "run/sites/north"), folder)
    page_text = (folder / "review.html").read_text().replace(scratch, "/zoo")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_content(page_text)
        page.locator("#views button", has_text="Suspects").click()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("a")
        # This page has no storage to keep decisions in, and says so.
        page.get_by_role("button", name="OK", exact=True).click()
        page.screenshot(path=Path(__file__).with_name("review.png"))
