"""`fedrnc compare` on some hundred real images at three sites, as docs/choosing.md has.

python benchmarks/choosing.py IMAGES OUT aerial brains [--images 300] [--try 112 ...]

IMAGES holds the sets of real/sets.py. Further options go to `fedrnc compare`.
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path

from real.sets import SETS

SITES = 3


def deal(name: str, root: Path, sites: Path, count: int) -> None:
    """Deal a random part of a set's training images out to the sites."""
    pictures = [one for one in SETS[name](root) if not one.test]
    for number, one in enumerate(random.Random(0).sample(pictures, count)):
        file = isinstance(one.source, Path)
        path = sites / f"site-{number % SITES}" / one.name / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path = path.with_suffix(one.source.suffix if file else ".png")
        path.write_bytes(one.source.read_bytes() if file else one.source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("--images", type=int, default=300)
    asked, further = parser.parse_known_args()
    for name in asked.sets:
        folder = asked.out / f"{name}-{asked.images}"
        if not (sites := folder / "sites").exists():
            deal(name, asked.root, sites, asked.images)
        print(f"\n{name}", flush=True)
        options = [f"--set=data.sites={sites}", f"--out={folder / 'compare'}", "--yes"]
        command = [sys.executable, "-m", "fedrnc", "compare", *options, *further]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
