"""Time and memory on photographs, at one size and at ten times as many.

    python benchmarks/photographs.py FOLDER_OF_CLASS_FOLDERS

One site runs the preset `photos` from an empty cache, and predicts. The folder needs
2,000 images. Run it on an idle Linux machine.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import Cost, measure, measure_command, print_table

from fedrnc.base.folders import cache_folder
from fedrnc.data_prep.readers.folders import files_below
from fedrnc.data_prep.readers.images import is_image

SMALL = "--set=data.size=98", "--set=data.crop=0.875", "--set=model.patch-means=false"
PLAIN = """
import sys, torch, transformers
from PIL import Image
name = "facebook/dinov2-small"
model = transformers.AutoModel.from_pretrained(name)
sizes = {"size": {"shortest_edge": 112}, "crop_size": {"height": 98, "width": 98}}
processor = transformers.AutoImageProcessor.from_pretrained(name, **sizes)
with torch.inference_mode():
    for i in range(1, len(sys.argv), 32):
        images = [*map(Image.open, sys.argv[i : i + 32])]
        model(**processor(images, return_tensors="pt"))
"""


def costs(files: list[Path], scratch: Path) -> dict[str, Cost]:
    for file in files:
        folder = scratch / "sites/shop/1" / file.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    os.environ["XDG_CACHE_HOME"] = os.environ["XDG_DATA_HOME"] = str(scratch)
    out, asked = scratch / "run", files[::2]
    sites = f"--set=data.sites={scratch / 'sites'}"
    return {
        "First run": measure("run", "photos", sites, *SMALL, f"--out={out}"),
        "`predict` on half of them": measure("predict", out, *asked),
        "A plain transformers script on those": measure_command(
            [sys.executable, "-c", PLAIN, *map(str, asked)]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 2000])
    args = parser.parse_args()
    files = [*filter(is_image, files_below(args.folder))]
    os.environ.setdefault("HF_HOME", str(cache_folder().with_name("huggingface")))
    columns = {}
    for count in args.images:
        chosen = np.linspace(0, max(args.images) - 1, count).astype(int)
        with TemporaryDirectory() as scratch:
            found = costs([files[i] for i in chosen], Path(scratch))
        columns[f"{count:,} images"] = {
            f"{name}, {unit}": value
            for name, cost in found.items()
            for unit, value in [
                ("s", cost.seconds),
                ("CPU s", cost.cpu),
                ("MB", cost.megabytes),
            ]
        }
    print_table(columns)


if __name__ == "__main__":
    main()
