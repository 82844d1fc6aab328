"""The guide's story on CIFAR-100: a site files wolves as foxes before any has wolves.

    python benchmarks/wolves.py --data CIFAR100_FOLDER --out runs/wolves

Every step is a `fedrnc` command, as a user would type it. The features are those of the
`cifar100-frozen` preset.
"""

import argparse
import csv
import shutil
import subprocess
import sys
from collections import Counter
from io import StringIO
from pathlib import Path

import numpy as np
from PIL import Image

from fedrnc.data_prep.readers.dataset import LabelledImages
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.settings.sections import Data

MONTHS = [
    {
        "north": ["fox", "elephant", "skunk"],
        "south": ["fox", "skunk", "tiger"],
        "west": ["elephant", "tiger", "whale"],
    },
    {"south": ["wolf", "chimpanzee"]},
    {"west": ["wolf", "butterfly"], "north": ["butterfly", "chimpanzee"]},
]
PER_CLASS, WOLVES = 200, 60


def fedrnc(*arguments: object) -> str:
    command = ["fedrnc", *map(str, arguments)]
    print("$", *command, file=sys.stderr)
    done = subprocess.run(
        [sys.executable, "-m", *command], check=True, stdout=subprocess.PIPE, text=True
    )
    return done.stdout


class Camera:
    """Hands out each image of a data set once, under a name that tells its class."""

    def __init__(self, data: LabelledImages, seed: int = 0) -> None:
        self.data, self.seed, self.used = data, seed, Counter[str]()

    def save(self, name: str, count: int, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        rows = np.flatnonzero(self.data.labels == self.data.classes.index(name))
        np.random.default_rng(self.seed).shuffle(rows)
        for row in rows[self.used[name] :][:count]:
            Image.fromarray(self.data.images[row]).save(folder / f"{name}-{row}.png")
        self.used[name] += count

    def add_month(self, month: int, sites: Path) -> None:
        for site, classes in MONTHS[month - 1].items():
            for name in classes:
                self.save(name, PER_CLASS, sites / site / str(month) / name)


def review(out: Path, title: str) -> list[dict[str, str]]:
    """Print what the review says of the planted wolves, and return their rows."""
    fedrnc("review", out / "run/sites/north", "--out", out / title)
    with (out / title / "review.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    doubted = [row for row in rows if row["status"] in ("suspect", "no known class")]
    wolves = [row for row in doubted if "/wolf-" in row["file"]]
    named = sum(row["suggested label"] == "wolf" for row in wolves)
    print(
        f"{title}: {len(doubted)} of {len(rows)} labels doubted, among them "
        f"{len(wolves)} of the {WOLVES} wolves; {named} suggested as wolf"
    )
    return wolves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--short", action="store_true", help="stop at the second review"
    )
    args = parser.parse_args()
    out, sites, run = args.out, args.out / "sites", args.out / "run"
    dataset = load_dataset(Data(path=args.data))
    camera = Camera(dataset.train, args.seed)

    camera.add_month(1, sites)
    camera.save("wolf", WOLVES, sites / "north/1/fox")
    print(fedrnc("check", sites / "north"))
    values = f"data.sites={sites}", "data.size=32", "model.size=98", f"seed={args.seed}"
    print(fedrnc("run", "own-photos", *(f"--set={v}" for v in values), "--out", run))
    review(out, "month-1")

    camera.add_month(2, sites)
    print(fedrnc("run", "--resume", "--out", run))
    # A person would retype the wolves among the doubted images.
    lines = [f"{row['file']},retype,wolf\n" for row in review(out, "month-2")]
    if args.short:
        return
    (out / "decisions.csv").write_text("".join(["file,decision,label\n", *lines]))
    print(fedrnc("decide", run / "sites/north", out / "decisions.csv"))

    for folder in sites.glob("*/1"):
        shutil.rmtree(folder)
        print(fedrnc("keep", run / "sites" / folder.parent.name, "1"))
    camera.add_month(3, sites)
    print(fedrnc("run", "--resume", "--out", run))

    for name in {
        name for month in MONTHS for names in month.values() for name in names
    }:
        Camera(dataset.test).save(name, 100, out / "test" / name)
    rows = list(csv.DictReader(StringIO(fedrnc("predict", run, out / "test"))))
    right = Counter(
        r["label"] for r in rows if Path(r["file"]).parent.name == r["label"]
    )
    print(f"predict: {right.total()} of {len(rows)} test images right, {dict(right)}")


if __name__ == "__main__":
    main()
