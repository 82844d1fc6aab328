"""A resume with nothing changed, beside listing the files, at two sizes.

    python benchmarks/resume.py

Two sites of tiny images run the preset `photos` at 28 pixels. Run it on an idle Linux
machine.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from measure import measure, print_table
from PIL import Image

from fedrnc.base.folders import cache_folder
from fedrnc.site.folder.stamps import RECEIPT

TINY = "--set=data.size=28", "--set=model.patch-means=false"
SITES, CLASSES, TURNS = 2, 10, 5


def write_image(sites: Path, number: int) -> None:
    label = number // SITES % CLASSES
    pattern = np.random.default_rng(label).integers(0, 128, (4, 4, 3))
    own = np.random.default_rng([number, 1]).integers(0, 128, (4, 4, 3))
    folder = sites / f"site-{number % SITES}" / f"class-{label}"
    folder.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray((pattern + own).astype(np.uint8)).resize((32, 32))
    image.save(folder / f"{number}.jpg")


def list_files(folder: str | Path) -> None:
    """The least that can tell a change: each file's name, size and time."""
    with os.scandir(folder) as entries:
        for entry in entries:
            list_files(entry.path) if entry.is_dir() else entry.stat()


def seconds_to_list(folder: Path) -> float:
    started = time.perf_counter()
    list_files(folder)
    return time.perf_counter() - started


def seconds_to_run(*arguments: str) -> float:
    """Time a command closely. `measure` looks only ten times a second."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "fedrnc", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def figures(count: int, scratch: Path) -> dict[str, float]:
    sites, out = scratch / "sites", scratch / "run"
    for number in range(count):
        write_image(sites, number)
    os.environ["XDG_CACHE_HOME"] = os.environ["XDG_DATA_HOME"] = str(scratch)
    measure("run", "photos", f"--set=data.sites={sites}", *TINY, f"--out={out}")
    resume = "run", "--resume", f"--out={out}"
    turns = [(seconds_to_list(sites), seconds_to_run(*resume)) for _ in range(TURNS)]
    listing, unchanged = map(median, zip(*turns, strict=True))
    megabytes = measure(*resume).megabytes
    (out / RECEIPT).unlink()
    long_way = measure(*resume)
    write_image(sites, count)
    one_new = measure(*resume)
    return {
        "Listing the files, ms": 1000 * listing,
        "A resume with nothing changed, ms": 1000 * unchanged,
        "A resume with nothing changed, MB": megabytes,
        "The same without its receipt, s": long_way.seconds,
        "The same without its receipt, MB": long_way.megabytes,
        "A resume with one new file, s": one_new.seconds,
        "A resume with one new file, MB": one_new.megabytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=int, nargs="+", default=[2000, 20_000])
    args = parser.parse_args()
    os.environ.setdefault("HF_HOME", str(cache_folder().with_name("huggingface")))
    columns = {}
    for count in args.images:
        with TemporaryDirectory() as scratch:
            columns[f"{count:,} images"] = figures(count, Path(scratch))
    print_table(columns)


if __name__ == "__main__":
    main()
