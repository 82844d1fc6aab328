"""How time and memory change from 5,000 to 50,000 images at one site.

    python benchmarks/large_site.py --data CIFAR100_FOLDER

Run it on an idle machine. Training is cut to three passes, so that the steps around
it, which could grow faster than the data, carry weight.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import measure, print_table
from PIL import Image

from fedrnc.data_prep.readers.dataset import LabelledImages
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.settings.sections import Data


def run(data: LabelledImages, count: int, folder: Path) -> dict[str, float]:
    site, out = folder / "sites" / "large", folder / "run"
    for row, name in enumerate(data.names()[:count]):
        (site / "1" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(data.images[row]).save(site / "1" / name / f"{row}.jpg")
    short = "--set=train.rounds=2", "--set=fedrnc.filter-epochs=1"
    costs = {
        "check": measure("check", site),
        "run": measure(
            "run",
            "own-data",
            "--set=method=fedrnc",
            "--set=train.flip=true",
            f"--set=data.sites={site.parent}",
            *short,
            "--out",
            out,
        ),
        "review": measure(
            "review", out / "sites" / "large", "--out", folder / "review"
        ),
    }
    log = (out / "rounds.jsonl").read_text().splitlines()
    return {
        **{f"`fedrnc {name}`, s": cost.seconds for name, cost in costs.items()},
        "All three, s": sum(cost.seconds for cost in costs.values()),
        "The run's rounds alone, s": sum(json.loads(line)["seconds"] for line in log),
        "Peak memory of all processes, MB": max(c.megabytes for c in costs.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = load_dataset(Data(path=parser.parse_args().data)).train
    with TemporaryDirectory() as scratch:
        print_table(
            {
                f"{n:,} images": run(data, n, Path(scratch, str(n)))
                for n in (5000, 50000)
            }
        )


if __name__ == "__main__":
    main()
