import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torchvision import datasets

from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.dataset import empty_images
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.settings.sections import Data
from tests.pictures import encoded, flat, gradient, put


def load(path):
    return load_dataset(Data(path=path, size=16))


def shades(part):
    return list(zip(part.names(), part.images[:, 0, 0, 0].tolist(), strict=True))


def write_parquet(path, labels, names=None, columns=("image", "label")):
    pictures = [{"bytes": encoded(flat(i)), "path": None} for i in range(len(labels))]
    table = pa.table([pictures, labels], names=columns)
    if names:
        info = {"info": {"features": {columns[1]: {"names": names}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def test_class_folders_skip_and_name_what_is_not_an_image(tmp_path, caplog):
    train = tmp_path / "Train"
    put(train / "cat" / "10.PNG", flat(2))
    put(train / "cat" / "2.png", flat(1))
    put(train / "dog" / "more" / "a.bmp", flat(3))
    put(train / "dog" / "cut.jpg", encoded(gradient(), "JPEG")[:-60])
    put(train / "dog" / "empty.png", b"")
    put(train / "dog" / "._a.jpg", b"\0\5\26\7")
    put(train / ".DS_Store", b"\0")
    put(train / ".ipynb_checkpoints" / "a.png", flat(9))
    (train / "fox").mkdir()
    (train / "dog" / "loop").symlink_to(train / "dog")
    put(tmp_path / "VAL" / "Dog " / "a.png", flat(4))

    dataset = load(tmp_path)
    assert dataset.train.classes == ["cat", "dog"]
    assert shades(dataset.train) == [("cat", 1), ("cat", 2), ("dog", 3)]
    assert shades(dataset.test) == [("dog", 4)]
    assert all(name in caplog.text for name in ("cut.jpg", "empty.png", "fox"))


def test_without_a_test_part_a_fifth_of_each_class_is_held_out(tmp_path):
    for shade in range(20):
        put(tmp_path / "ab"[shade % 2] / f"{shade}.png", flat(shade))
    dataset = load(tmp_path)
    assert sorted(dataset.test.names()) == ["a", "a", "b", "b"]
    assert len({*shades(dataset.train), *shades(dataset.test)}) == 20


@pytest.mark.parametrize(
    ("labels", "names", "columns"),
    [
        ([1, 0], ["cat", "dog"], ("image", "label")),
        ([1, 0, -1, None], ["cat", "dog"], ("img", "fine_label")),
        ([1.0, 0.0, float("nan")], ["cat", "dog"], ("image", "label")),
        (["dog", " cat"], None, ("Image", "LABEL")),
    ],
)
def test_parquet(tmp_path, labels, names, columns):
    write_parquet(tmp_path / "data" / "train-0-of-1.parquet", labels, names, columns)
    write_parquet(tmp_path / "data" / "test-0-of-1.parquet", labels[:1], names, columns)
    dataset = load(tmp_path)
    assert shades(dataset.train) == [("dog", 0), ("cat", 1)]
    assert shades(dataset.test) == [("dog", 0)]


def test_bad_parquet_files_name_their_fault(tmp_path):
    file = tmp_path / "train.parquet"
    write_parquet(file, [0, 1], columns=("image", "kind"))
    with pytest.raises(UserError, match="no 'label' column, only image, kind"):
        load(tmp_path)
    write_parquet(file, [0, 2], ["cat", "dog"])
    with pytest.raises(UserError, match=r"row 2 .* has the label 2"):
        load(tmp_path)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match="damaged"):
        load(tmp_path)


def test_tiny_imagenet(tmp_path):
    put(tmp_path / "wnids.txt", b"n02\nn01\n")
    put(tmp_path / "train/n01/images/n01_0.JPEG", flat(10))
    put(tmp_path / "train/n01/n01_boxes.txt", b"")
    put(tmp_path / "train/n02/images/n02_0.JPEG", flat(20, "L"))
    put(tmp_path / "val/images/val_0.JPEG", flat(30, "L"))
    put(tmp_path / "val/images/val_1.JPEG", flat(40))
    put(tmp_path / "test/images/test_0.JPEG", flat(50))
    table = b"val_0.JPEG\tn02\t0\t0\t9\t9\r\n\r\nval_1.JPEG\tn01\t0\t0\t9\t9\r\n"
    put(tmp_path / "val/val_annotations.txt", table)

    dataset = load(tmp_path)
    assert shades(dataset.train) == [("n01", 10), ("n02", 20)]
    assert shades(dataset.test) == [("n02", 30), ("n01", 40)]
    assert "validation" in dataset.test_split


@pytest.mark.parametrize(
    ("name", "prefixes", "classes"),
    [
        ("mnist", ["MNIST/raw/train", "MNIST/raw/t10k"], ["1", "9"]),
        (
            "emnist",
            [f"EMNIST/raw/emnist-balanced-{p}" for p in ("train", "test")],
            ["1", "9"],
        ),
        (
            "emnist-letters",
            [f"EMNIST/raw/emnist-letters-{p}" for p in ("train", "test")],
            ["a", "i"],
        ),
    ],
)
def test_idx_files_come_upright_under_their_names(tmp_path, name, prefixes, classes):
    upright = np.zeros((28, 28), np.uint8)
    upright[0] = 255
    stored = upright if name == "mnist" else upright.T
    for prefix in prefixes:
        header = struct.pack(">4i", 0x803, 2, 28, 28)
        put(tmp_path / f"{prefix}-images-idx3-ubyte", header + 2 * stored.tobytes())
        put(
            tmp_path / f"{prefix}-labels-idx1-ubyte",
            struct.pack(">2i2B", 0x801, 2, 1, 9),
        )
    train = load_dataset(Data(name=name, downloads=tmp_path, size=28)).train
    assert train.names() == train.classes == classes
    assert (train.images[0, :, :, 0] == upright).all()


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_comes_from_torchvision(monkeypatch, name):
    class Downloaded:
        def __init__(self, root, train, download):
            self.data = np.full((2, 32, 32, 3), 7 if train else 8, np.uint8)
            self.targets, self.classes = [1, 0], ["bear", "wolf"]

    monkeypatch.setattr(datasets, name.upper(), Downloaded)
    dataset = load_dataset(Data(name=name))
    assert shades(dataset.train) == [("wolf", 7), ("bear", 7)]
    assert shades(dataset.test) == [("wolf", 8), ("bear", 8)]


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr(datasets, "CIFAR10", offline)
    with pytest.raises(UserError, match=r"could not be downloaded .* data\.path"):
        load_dataset(Data(name="cifar10"))


def test_data_beyond_the_memory_limit_is_refused():
    with pytest.raises(UserError, match="limit of 8 GB"):
        empty_images(1_300_000, 224)
