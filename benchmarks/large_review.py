"""How quick the served review is with 10,000 and with 100,000 images.

    python benchmarks/large_review.py STATE_DIR

It pads a copy of a site of the preset `photos` with samples that have no file, a tenth
of them suspect, and works on it in Chromium. Run it on an idle machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from measure import print_table
from playwright.sync_api import Page, expect, sync_playwright

from fedrnc.site.store.samples import Sample
from fedrnc.site.store.state import SiteState


def pad(folder: Path, total: int) -> None:
    state, rng = SiteState.load(folder), np.random.default_rng(0)
    classes, features = state.header.classes, state.by_row["features"][:]
    count = total - len(features)
    given = rng.integers(0, len(classes), count)
    rows = state.ledger.append(1, given)
    state.ledger.score[rows] = rng.random(count)
    state.ledger.suggested[rows[::10]] = (given[::10] + 1) % len(classes)
    more = rng.normal(size=(count, features.shape[1])).astype(np.float32)
    state.by_row["features"] = np.concatenate([features, more])
    state.samples += [
        Sample(f"2/{classes[c]}/IMG_{i:06}.jpg", "2", classes[c], rng.bytes(16).hex())
        for i, c in enumerate(given)
    ]
    state.save(folder)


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
        expect(page.locator("main .card")).to_have_count(1)

    def find_alike() -> None:
        page.keyboard.press("Enter")
        page.keyboard.press("m")
        page.wait_for_function("() => view.sheet", polling=5)

    def accept_all() -> None:
        page.evaluate("decide(withStatus('suspect'), (card) => card.suggested)")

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


def run(source: Path, total: int, scratch: Path) -> dict[str, float]:
    pad(shutil.copytree(source, scratch / "state"), total)
    command = [sys.executable, "-m", "fedrnc", "review", scratch / "state", "--serve"]
    start, environment = (
        time.perf_counter(),
        os.environ | {"XDG_DATA_HOME": str(scratch)},
    )
    with (
        subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as server,
        sync_playwright() as playwright,
    ):
        try:
            address = server.stdout.readline().split()[1]
            figures = {"Starting the server, s": time.perf_counter() - start}
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium")
            )
            figures |= work(browser.new_page(), address)
            memory = psutil.Process(server.pid).memory_info().rss / 1e6
        finally:
            server.terminate()
    return figures | {"The server's memory, MB": memory}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", type=Path)
    source, columns = parser.parse_args().state, {}
    for total in (10_000, 100_000):
        with TemporaryDirectory() as scratch:
            columns[f"{total:,} images"] = run(source, total, Path(scratch))
    print_table(columns)
