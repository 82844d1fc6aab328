"""Two sites of coloured squares. `north` files some blue ones under red."""

import numpy as np
from PIL import Image

from fedrnc.review.decisions import take_decisions
from fedrnc.review.verdicts import StoredSite
from tests.grid import DirectGrid, run
from tests.pictures import put

COLOURS = {
    "red": (200, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 200),
    "grey": (120, 120, 120),
}
FORMULA = '=green"<b>&'
PLANTED = [f"1/red/blue-{i}.png" for i in range(4)]


def square(colour, seed=0):
    noise = np.random.default_rng(seed).integers(-25, 25, (16, 16, 3))
    return Image.fromarray((noise + COLOURS[colour]).astype(np.uint8))


def patchwork(colour, seed=0):
    """Unlike squares, two of one colour are no near-copies."""
    rng = np.random.default_rng([seed, *COLOURS[colour]])
    patches = rng.integers(-30, 50, (4, 4, 1)).repeat(4, axis=0).repeat(4, axis=1)
    return Image.fromarray((patches + COLOURS[colour]).astype(np.uint8))


def add(folder, colour, count=24, start=0, draw=square):
    for i in range(start, start + count):
        put(folder / f"{colour}-{i}.png", draw(colour, i))


def first_task(root, draw=square):
    add(root / "north/1/red", "red", draw=draw)
    add(root / "north/1/red", "blue", len(PLANTED), draw=draw)
    add(root / "north/1" / FORMULA, "green", draw=draw)
    add(root / "south/1/Red ", "red", draw=draw)
    add(root / "south/1/blue", "blue", draw=draw)


def train(folder, values=None, grid=None, resume=False):
    """Run on `folder/sites`, into `folder/run`."""
    own = {
        "data.sites": str(folder / "sites"),
        "data.hold-out": 0.2,
        "tasks": None,
        "train.rounds": 6,
        "train.epochs": 2,
    }
    sites = len(list((folder / "sites").iterdir()))
    return run(
        folder / "run",
        own | (values or {}),
        grid or DirectGrid.simulating(sites),
        resume,
    )


def decide(folder, site, lines):
    """Hand in `file,decision,label` lines, as `fedrnc decide` does."""
    table = put(folder / "d.csv", "\n".join(["file,decision,label", *lines]).encode())
    return take_decisions(StoredSite(site), table)


def verdicts(site):
    return {verdict.file: verdict for verdict in StoredSite(site).verdicts()}


def move(root, old, new):
    (root / new).parent.mkdir(parents=True, exist_ok=True)
    (root / old).rename(root / new)
