"""A site's scan and its review, with 100,000 and with 1,000,000 files in 100 classes.

    python benchmarks/large_folder.py

The images are tiny, and the features and verdicts are made up, a tenth of them suspect.
Each scan has a process of its own, which has imported what a site does, and its time is
the processor's. The review is served to Chromium. A million files need 11 GB of disk.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from measure import print_table
from playwright.sync_api import Page, expect, sync_playwright

from fedrnc import storage
from fedrnc.runs.presets import for_own_data
from fedrnc.site.client.sources import source_at
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.strategies.checks import build_settings

CLASSES, SIDE, WIDTH = [f"kind {number}" for number in range(100)], 16, 1152


def write(root: Path, numbers: range) -> None:
    """Write pictures whose coarse shapes vary more than their fine ones."""
    for name in CLASSES:
        (root / name).mkdir(parents=True, exist_ok=True)
    for start in range(0, len(numbers), 10_000):
        some = numbers[start : start + 10_000]
        rng, pixels = np.random.default_rng(some[0]), np.full((SIDE, SIDE, 3), 128)
        for cells, spread in ((1, 60), (2, 40), (4, 25)):
            shape = rng.integers(-spread, spread, (len(some), cells, cells, 3))
            pixels = pixels + shape.repeat(SIDE // cells, 1).repeat(SIDE // cells, 2)
        for number, picture in zip(some, pixels.astype(np.uint8), strict=True):
            file = root / CLASSES[number % 100] / f"IMG_{number:06}.ppm"
            file.write_bytes(b"P6 %d %d 255\n" % (SIDE, SIDE) + picture.tobytes())


def scan(root: Path, state: Path) -> tuple[float, float]:
    import torch  # noqa: F401

    import fedrnc.client_app  # noqa: F401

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
    write(root, range(total - 1))
    first = apart(scan, root, state)
    apart(fit, state)
    write(root, range(total - 1, total))
    again = apart(scan, root, state)
    return {
        "The first scan, s": first[0],
        "Its memory, MB": first[1],
        "A scan after one new file, s": again[0],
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
