"""The kinds of noise beside the paper's, and the tables that guide them."""

from collections import Counter

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.noise_tables import read_confusions, read_given_labels
from fedrnc.data_prep.readers.dataset import LabelledImages
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.settings.sections import Data
from tests.data_prep.streams import deal, each_task, emnist
from tests.grid import run

ONE_TASK = {"clients": 1, "tasks": 1, "split.visible": 2, "split.samples": 60}
CLASSES = ["dog", "sea_lion", "wolf"]
TRAIN = LabelledImages(np.zeros(4), np.array([0, 1, 2, 2]), CLASSES)


def wrong_pairs(labels, task):
    pairs = zip(labels[task.rows].tolist(), task.given.tolist(), strict=True)
    return Counter((true, given) for true, given in pairs if true != given)


@pytest.mark.parametrize("seed", [0, 3])
def test_a_lookalike_is_the_nearest_free_class_about_the_common_mean(seed):
    angles = np.radians([0, 10, 120, 130, 240, 250])
    shades = 100 + np.c_[np.cos(angles), np.sin(angles)] * np.c_[[1, 9] * 3]
    values = ONE_TASK | {"noise.kind": "lookalike", "seed": seed}
    labels, [[task]] = deal(6, 200, values, shades)
    a, b = np.unique(task.given).tolist()
    assert a ^ 1 != b
    assert wrong_pairs(labels, task) == {(a ^ 1, a): 40, (b ^ 1, b): 40}


def test_lookalikes_pair_one_to_one_and_stay_the_smaller_part():
    labels, streams = emnist("noise.kind=lookalike", "split.alpha=5")
    for task in each_task(streams):
        pairs = wrong_pairs(labels, task)
        assert (
            len(pairs) == len({t for t, _ in pairs}) == len({g for _, g in pairs}) == 4
        )
        for (_, given), count in pairs.items():
            assert count / np.sum(task.given == given) == pytest.approx(0.4, abs=0.05)
    with pytest.raises(UserError, match=r"must be below 0\.5"):
        emnist("noise.kind=lookalike", "noise.rate=0.5")


def test_confusions_choose_the_hidden_class_and_weigh_its_labels(tmp_path):
    values = ONE_TASK | {"split.samples": 600, "split.hidden": 1}
    a, b = np.unique(deal(5, 900, values)[1][0][0].given).tolist()
    often, seldom, _ = sorted({*range(5)} - {a, b})
    lines = [(often, a, 30), (often, b, 10), (seldom, b, 35), (seldom, seldom, 99)]
    text = "".join(f"c{true},c{given},{count}\n" for true, given, count in lines)
    (tmp_path / "t.csv").write_text("true_class,given_class,count\n" + text)
    values |= {"noise.kind": "confusion", "noise.table": tmp_path / "t.csv"}
    labels, [[task]] = deal(5, 900, values)
    expected = {(often, a): 600, (often, b): 200}
    assert wrong_pairs(labels, task) == pytest.approx(expected, abs=30)


def test_labels_from_a_file_are_dealt_as_they_stand(tmp_path):
    given = np.repeat([0, 1], 100)
    given[::10] ^= 1
    (tmp_path / "t.csv").write_text("\n".join(["label", *map(str, given)]))
    values = ONE_TASK | {"noise.kind": "file", "noise.table": tmp_path / "t.csv"}
    labels, [[task]] = deal(2, 100, values | {"split.samples": 100})
    assert (task.given == given[task.rows]).all()
    assert wrong_pairs(labels, task) == {(0, 1): 10, (1, 0): 10}
    with pytest.raises(UserError, match="file noise needs a CSV file"):
        deal(2, 100, values | {"noise.table": None})


@pytest.mark.parametrize("kind", ["lookalike", "confusion", "file"])
def test_a_run_takes_each_kind(tmp_path, kind):
    labels = load_dataset(Data(size=16)).train.labels
    lines = [
        f"{c},{(c + 1) % 10},1,{c if i % 4 else (c + 1) % 10}"
        for i, c in enumerate(labels)
    ]
    table(tmp_path, "\n".join(["true,given,count,label", *lines]))
    values = {"noise.kind": kind, "noise.table": str(tmp_path / "t.csv"), "tasks": 1}
    result = run(tmp_path / "run", values | {"method": "fedavg"})
    assert result["noise_rate"] == pytest.approx(25 if kind == "file" else 40, abs=7)


def test_rare_classes_have_a_twentieth_of_the_images_and_never_hide():
    labels, streams = emnist("split.rare=3")
    for task in each_task(streams):
        counts = np.bincount(labels[task.rows], minlength=3)[:3]
        assert counts.tolist() == [4 * (c in task.given) for c in range(3)]


def table(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    "text",
    [
        "true_class,given_class,count\nwolf,dog,7\nsea_lion,dog,2\ndog,dog,50\n",
        "\ufeffStudy\r\n\r\nCount;Given;True\r\n7,0;Dog;WOLF\r\n;;\r\n2;dog ;Sea lion",
        "true,given,count\n2,0,3\n1,0,2\n2,0,4.000e+00\n",
        "true,given,count\nwolf,dog,7\nsea_lion,dog,2\ncat,dog,9\n",
    ],
)
def test_confusions_are_read_as_people_save_them(tmp_path, text):
    counts = read_confusions(table(tmp_path, text), CLASSES)
    assert counts.tolist() == [[0, 0, 0], [2, 0, 0], [7, 0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("true;given;count\nwolf;dog;1,000", "line 2 .* has the count '1,000'"),
        ("true,given,count\nwolf,dog,-1", "has the count '-1'"),
        ("true,given,count\ncat,lynx,1", "no confusion between two of the data's"),
        ("true,given,count\n", "no confusion between two of the data's"),
        (",dog,wolf\ndog,5,1", "no header line with the columns true_class and"),
    ],
)
def test_bad_confusions_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_confusions(table(tmp_path, text), CLASSES)


@pytest.mark.parametrize(
    "text",
    [
        "worse_label\n0\n1\n0\n2\n",
        "Clean label;Worse Label\r\n0;0.0\r\n1;1.0\r\n\r\n2;0.0\r\n2;2.0\r\n",
        "other,worse_label\nx,Dog\nx,sea lion\nx,dog\nx,wolf\n",
    ],
)
def test_given_labels_are_read_by_name_or_number(tmp_path, text):
    labels = read_given_labels(table(tmp_path, text), "worse_label", TRAIN)
    assert labels.tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label\n0\n1\n2\n", "has 3 labels, but the data has 4"),
        ("label\n1\n2\n3\n3\n", "line 4 .* has the label '3'"),
        ("label\ndog\ndog\ncat\ndog\n", "line 4 .* has the label 'cat'"),
        (
            "clean_label,label\n0,0\n2,1\n1,0\n2,2\n",
            "line 3 .* another order of images",
        ),
    ],
)
def test_bad_given_labels_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_given_labels(table(tmp_path, text), "label", TRAIN)
