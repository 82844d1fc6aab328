"""The public image sets, each read from a clone of its repository."""

import csv
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

TEST_SHARE = 0.3  # where a set has no test images of its own


@dataclass(frozen=True)
class Picture:
    """One image of a set, with its true class."""

    source: Path | bytes
    name: str
    test: bool
    camera: str = ""
    person_said: str = ""  # the label that a crowd worker gave it
    owner: str = ""  # the part that it shows, if others show that too


def _for_test(key: str) -> bool:
    """The same split on every machine. Images with one key stay together."""
    return zlib.crc32(key.encode()) / 2**32 < TEST_SHARE


def solar(root: Path) -> Iterator[Picture]:
    """Solar cells, sound or defective (Buerhop-Lutz et al., 2018; Deitsch et al.)."""
    folder = root / "elpv-dataset/src/elpv_dataset/data"
    for line in (folder / "labels.csv").read_text().splitlines():
        file, defect, kind = line.split()
        name = "defective" if float(defect) > 0.5 else "sound"
        yield Picture(folder / file, name, _for_test(file), kind)


def tiles(root: Path) -> Iterator[Picture]:
    """Magnetic tiles (Huang et al., 2018). A tile's exposures follow each other."""
    for folder in sorted(root.glob("Magnetic-tile-defect-datasets*/MT_*")):
        files = folder.glob("Imgs/exp*_num_*.jpg")
        tile, last = "", (0, 0)
        for number, exposure, file in sorted(
            (int(f.stem.rpartition("_")[2]), int(f.stem[3]), f) for f in files
        ):
            if not tile or exposure <= last[1] or number - last[0] > 200:
                tile = f"{folder.name} {number}"
            last = number, exposure
            yield Picture(file, folder.name, _for_test(tile), owner=tile)


def groceries(root: Path) -> Iterator[Picture]:
    """Phone photographs of 81 products (Klasson et al., 2019)."""
    for part in ("train", "test"):
        folder = root / "GroceryStoreDataset/dataset" / part
        for file in sorted(folder.rglob("*.jpg")):
            yield Picture(file, file.parent.name, part == "test")


def steel(root: Path) -> Iterator[Picture]:
    """Defects of hot-rolled steel (Song and Yan, 2013)."""
    for file in sorted(root.glob("NEU-DET-*/IMAGES/*.jpg")):
        yield Picture(file, file.stem.rpartition("_")[0], _for_test(file.name))


def blood(root: Path) -> Iterator[Picture]:
    """White blood cells from two laboratories (Zheng et al., 2018)."""
    for source in ("Dataset 1", "Dataset 2"):
        folder = root / "segmentation_WBC"
        with (folder / f"Class Labels of {source}.csv").open() as table:
            for number, name in [*csv.reader(table)][1:]:
                file = folder / source / f"{int(number):03}.bmp"
                if name != "5":  # four basophils in all
                    yield Picture(file, name, _for_test(source + number), source)


def cifar(root: Path, train: int = 5000, test: int = 2000) -> Iterator[Picture]:
    """Part of CIFAR-100 (Krizhevsky, 2009), with the labels of Wei et al. (2022)."""
    with (root / "cifar100n-labels.csv").open() as table:
        said = [int(row["label"]) for row in csv.DictReader(table)]
    yield from _parquet(root / "cifar100", "train", train, said)
    yield from _parquet(root / "cifar100", "test", test)


def aerial(root: Path) -> Iterator[Picture]:
    """Aerial scenes (Zou et al., 2015)."""
    for file in sorted(root.glob("RSSCN7/*/*.jpg")):
        yield Picture(file, file.parent.name, _for_test(file.name))


def brains(root: Path) -> Iterator[Picture]:
    """Brain MRI slices (Bhuvaji et al., 2020). Its own test set has another source."""
    for file in sorted(root.glob("Brain-Tumor-*/Training/*/*.jpg")):
        yield Picture(file, file.parent.name, _for_test(file.name))


def smears(root: Path) -> Iterator[Picture]:
    """Blood smears, turned and sheared from 350 photographs (Parthasarathy, 2017)."""
    for part, step in (("TRAIN", 8), ("TEST", 4)):
        files = sorted(root.glob(f"wbc-classification/images/{part}/*/*.jpeg"))
        for file in files[::step]:
            yield Picture(file, file.parent.name, part == "TEST")


def letters(root: Path) -> Iterator[Picture]:
    """Handwritten letters and digits, from EMNIST (Cohen et al., 2017)."""
    yield from _parquet(root / "emnist47", "train", 2000)
    yield from _parquet(root / "emnist47", "test", 1000)


def _parquet(
    folder: Path, part: str, count: int, said: list[int] | None = None
) -> Iterator[Picture]:
    table = pq.read_table(sorted(folder.glob(f"{part}-*.parquet")))
    about = json.loads(table.schema.metadata[b"huggingface"])
    names = about["info"]["features"]["label"]["names"]
    for i, row in enumerate(table.slice(0, count).to_pylist()):
        yield Picture(
            row["image"]["bytes"],
            names[row["label"]],
            part == "test",
            person_said=names[said[i]] if said else "",
        )


Reader = Callable[[Path], Iterator[Picture]]
TUNING: dict[str, Reader] = {f.__name__: f for f in (aerial, brains, smears, letters)}
REPORTED: dict[str, Reader] = {
    f.__name__: f for f in (solar, tiles, groceries, steel, blood, cifar)
}
SETS = TUNING | REPORTED | {"cifar-all": partial(cifar, train=50_000, test=10_000)}
