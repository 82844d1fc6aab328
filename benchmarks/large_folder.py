"""A site's scan and its review, with 100,000 and with 1,000,000 files in 100 classes.

    python benchmarks/large_folder.py

The files are empty, but for the one new image. What decoding would find is made up,
with a quarter in colour. So are the features and the verdicts, a tenth of them suspect.
Each scan has a process of its own, which has imported what a site does. The review is
served to Chromium. A million files need 7 GB of disk.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from measure import print_table
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from fedrnc import storage
from fedrnc.data_prep.own.image_cache import ImageCache, Picture, Seen, _stamp
from fedrnc.runs.presets import for_own_data
from fedrnc.site.client.sources import source_at
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.strategies.checks import build_settings

CLASSES, SIDE, WIDTH = [f"kind {number}" for number in range(100)], 16, 1152


def write(root: Path, total: int) -> None:
    for first, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        (source := root / name / ".empty").touch()
        for number in range(first, total, len(CLASSES)):
            os.link(source, f"{root}/{name}/IMG_{number:06}.jpg")


def made_up(cache: ImageCache, _: object, files: list[str]) -> Iterator[dict]:
    """Stand in for decoding. Coarse shapes vary more than fine ones, as in a photo."""
    for start in range(0, len(files), 1000):
        rng, some = np.random.default_rng(start), files[start : start + 1000]
        thumbnails = np.full((len(some), 12, 12, 3), 128, np.int16)
        for cells, spread in ((1, 60), (2, 40), (4, 25)):
            shape = rng.integers(-spread, spread, (len(some), cells, cells, 3), "i2")
            thumbnails += shape.repeat(12 // cells, 1).repeat(12 // cells, 2)
        colours = np.zeros((len(some), 512), np.uint8)
        colourful = np.arange(len(some)) % 4 == 0
        colours[range(len(some)), rng.integers(0, 512, len(some)) * colourful] = 255
        sketches = np.hstack([thumbnails.reshape(-1, 432).astype(np.uint8), colours])
        names = rng.bytes(32 * len(some)).hex(" ", 16).split()
        yield {
            file: Seen(_stamp(f"{cache.root}/{file}"), Picture(a, b, ""), one.tobytes())
            for file, a, b, one in zip(
                some, names[::2], names[1::2], sketches, strict=True
            )
        }


def scan(root: Path, state: Path, first: bool) -> tuple[float, float]:
    import torch  # noqa: F401

    import fedrnc.client_app  # noqa: F401

    if first:
        ImageCache._looks = made_up
    settings = build_settings(for_own_data(None, {"data.size": SIDE, "data.crop": 0}))
    began = time.process_time()
    source_at("site", root, StateFolders(state, state), None, False).scan(
        settings, None
    )
    return time.process_time() - began, peak_of(os.getpid())


def fit(folder: Path) -> None:
    """Leave the state that a fit would."""
    plan, state = Plan.load(folder), SiteState.new("site", "run", SIDE)
    state.samples, rng = plan.samples(0), np.random.default_rng(0)
    state.header.classes, state.header.begun = CLASSES, 1
    given = np.array([int(sample.given.split()[1]) for sample in state.samples])
    state.ledger.append(0, given)
    state.ledger.score[:] = rng.random(len(given))
    state.ledger.suggested[::10] = (given[::10] + 1) % len(CLASSES)
    sizes = map(len, np.array_split(given, len(given) // 4096 + 1))
    blocks = (rng.random((size, WIDTH), np.float32) for size in sizes)
    parts = storage.parts_folder(folder / STATE)
    state.by_row["features"] = storage.Table.written(blocks, parts)
    state.save(folder)


def peak_of(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def apart(step: Callable, *arguments: object):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(step, *arguments).result()


def timed(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def work(page: Page, address: str) -> dict[str, float]:
    def saved(act: Callable[[], object]) -> None:
        act()
        page.wait_for_function("() => !store.unsaved()", polling=5)

    def search() -> None:
        page.fill("#search", "IMG_004321")
        expect(page.locator("main .card")).to_have_count(1, timeout=600_000)

    def find_alike() -> None:
        page.keyboard.press("Enter")
        page.keyboard.press("m")
        page.wait_for_function("() => view.sheet", polling=5)

    def accept_all() -> None:
        page.evaluate("decide(withStatus('suspect'), (card) => card.suggested)")

    page.set_default_timeout(600_000)
    figures = {"Loading the page, s": timed(lambda: page.goto(address))}
    page.keyboard.press("ArrowRight")
    figures["A key, until it is saved, s"] = timed(
        lambda: saved(lambda: page.keyboard.press("x"))
    )
    figures["Accepting all suspects at once, s"] = timed(lambda: saved(accept_all))
    figures["A key after that, s"] = timed(
        lambda: saved(lambda: page.keyboard.press("x"))
    )
    figures["A search, s"] = timed(search)
    return figures | {"More like this, s": timed(find_alike)}


def review(state: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "fedrnc", "review", state, "--serve"]
    start = time.perf_counter()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            address = server.stdout.readline().split()[1]
            figures = {"Starting the review's server, s": time.perf_counter() - start}
            chromium = shutil.which("chromium")
            browser = playwright.chromium.launch(executable_path=chromium)
            figures |= work(browser.new_page(), address)
            others = {*psutil.Process().children(True)} - {psutil.Process(server.pid)}
            return figures | {
                "The review's server, MB": peak_of(server.pid),
                "The browser's largest process, MB": max(
                    peak_of(p.pid) for p in others
                ),
            }
        finally:
            server.terminate()


def scans(root: Path, state: Path, total: int) -> dict[str, float]:
    write(root, total - 1)
    first = apart(scan, root, state, True)
    apart(fit, state)
    Image.effect_noise((99, 99), 50).save(root / CLASSES[0] / "new.jpg")
    again = apart(scan, root, state, False)
    return {
        "The first scan, CPU s": first[0],
        "Its memory, MB": first[1],
        "A scan after one new file, CPU s": again[0],
        "Its memory then, MB": again[1],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs=2, default=[100_000, 1_000_000])
    columns = {}
    for total in parser.parse_args().images:
        with TemporaryDirectory() as scratch:
            os.environ["XDG_DATA_HOME"] = os.environ["XDG_CACHE_HOME"] = scratch
            root, state = Path(scratch, "site"), Path(scratch, "state")
            columns[f"{total:,} images"] = scans(root, state, total) | review(state)
    print_table(columns)
