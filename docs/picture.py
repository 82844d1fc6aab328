"""Draw shapes, train on them, and photograph the review page as docs/review.png."""

import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

HUES = {"apple": 0, "lemon": 55, "lime": 110, "plum": 280}
SITES = {"north": ["apple", "lemon", "lime"], "south": ["apple", "lime", "plum"]}
MISFILED = [("lime", "lemon", 7), ("plum", "apple", 5)]


def draw(fruit: str, count: int, folder: Path, rng: Random) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for _ in range(count):
        image = Image.new("RGB", (192, 192), f"hsl(35, 25%, {rng.randint(75, 92)}%)")
        x, y, r = rng.randint(75, 117), rng.randint(80, 117), rng.randint(45, 62)
        wide = r * (1.2 if fruit in ("lemon", "lime") else 1)
        colour = f"hsl({HUES[fruit] + rng.randint(0, 12)}, 70%, {rng.randint(38, 52)}%)"
        pen = ImageDraw.Draw(image)
        pen.line((x, y, x + rng.randint(-15, 15), y - r - 14), "saddlebrown", 6)
        pen.ellipse((x - wide, y - r, x + wide, y + r), colour)
        image.save(folder / f"IMG_{rng.randrange(10**5):05}.jpg")


def main() -> None:
    rng, fedrnc = Random(0), [sys.executable, "-m", "fedrnc"]
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch)
        for site, fruits in SITES.items():
            for fruit in fruits:
                draw(fruit, 60, folder / "sites" / site / "1" / fruit, rng)
        for fruit, label, count in MISFILED:
            draw(fruit, count, folder / "sites/north/1" / label, rng)
        for command in (
            "run own-data --set data.sites=sites --set train.rounds=10 --out run",
            "review run/sites/north --out review",
        ):
            subprocess.run([*fedrnc, *command.split()], cwd=folder, check=True)

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1320, "height": 900})
        page.goto((folder / "review/review.html").as_uri())
        for place in range(2):
            page.locator(".card").nth(place).get_by_text("Accept").click()
        page.screenshot(path=Path(__file__).with_name("review.png"))


if __name__ == "__main__":
    main()
