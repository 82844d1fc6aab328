"""`fedrnc check` beside Pillow alone, which decodes the same JPEGs on all cores.

    python benchmarks/folder_check.py GroceryStoreDataset/dataset

The folder is filled with these photographs, turned and mirrored to make enough.
"""

import argparse
import os
import sys
from itertools import islice, product
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import measure, measure_command, print_table
from PIL import Image

PILLOW = """
import multiprocessing, pathlib, sys
from PIL import Image

def decode(file):
    image = Image.open(file)
    image.draft(None, (448, 448))
    image.load()
    if sys.argv[2] == "scaled":
        image.resize((224, 224), Image.Resampling.BICUBIC)

with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(decode, [*pathlib.Path(sys.argv[1]).glob("*/*.jpg")], 64)
"""


def write(source: Path, turn: Image.Transpose | None, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(source) as image:
        (image if turn is None else image.transpose(turn)).save(target, quality=90)


def fill(root: Path, photos: Path, count: int) -> None:
    each = product([None, *Image.Transpose], sorted(photos.rglob("*.jpg")))
    jobs = [
        (file, turn, root / file.parent.name / f"IMG_{number:06}.jpg")
        for number, (turn, file) in enumerate(islice(each, count))
    ]
    assert len(jobs) == count, "there are too few photographs"
    with Pool() as pool:
        pool.starmap(write, jobs, 64)


def run(root: Path) -> dict[str, float]:
    bare, scaled = (
        measure_command([sys.executable, "-c", PILLOW, str(root), way])
        for way in ("bare", "scaled")
    )
    first, again = (measure("check", root) for _ in range(2))
    return {
        "Pillow decodes, s": bare.seconds,
        "Pillow decodes and scales to 224 pixels, s": scaled.seconds,
        "`check`, s": first.seconds,
        "`check` again, s": again.seconds,
        "Pillow's memory, MB": scaled.megabytes,
        "`check`'s memory, MB": first.megabytes,
        "`check`'s memory again, MB": again.megabytes,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, nargs=2, default=[2_000, 20_000])
    args, columns = parser.parse_args(), {}
    for count in args.images:
        with TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            fill(root := Path(scratch, "site"), args.photos, count)
            columns[f"{count:,} JPEGs"] = run(root)
    print_table(columns)
