"""Dealing a data set to sites by a column of its label table."""

import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.noise_tables import read_owners
from fedrnc.data_prep.benchmark.shards import Shard
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.runs.job import Job
from fedrnc.settings.sections import Data
from tests.grid import DirectGrid, run


def test_each_value_becomes_a_site_with_its_rows_and_their_labels(tmp_path):
    truth = load_dataset(Data(size=16)).train.names()
    rows = [f"{name},10" for name in truth[:-5]] + ["7,9"] * 5
    (tmp_path / "t.csv").write_text("\n".join(["label,worker", *rows]))
    values = {"noise.kind": "file", "noise.table": str(tmp_path / "t.csv")}
    values |= {"split.by": "worker", "clients": 50, "tasks": None, "method": "fedavg"}
    assert run(tmp_path / "run", values, DirectGrid.simulating(2))["sites"] == 2
    few, many = (Shard(tmp_path / f"run/data/site-{n}") for n in (1, 2))
    assert (few.begin(0)[0], few.truth()) == (["7"] * 5, [truth[-5:]])
    assert many.begin(0)[0] == truth[:-5]
    (tmp_path / "t.csv").unlink()
    run(tmp_path / "run", values, DirectGrid.simulating(2), resume=True)


def test_a_value_is_one_site_however_it_is_spelled(tmp_path):
    text = "Workers\n\nLabel;Worker ID\na; Ann\na;2.0\n;\nb;ANN \nb;002\nb;10\n"
    (tmp_path / "t.csv").write_text(text, "utf-8-sig")
    assert read_owners(tmp_path / "t.csv", "worker_id", "label").tolist() == [
        2,
        0,
        2,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,worker\na,1\nb,\n", "line 3 of .* has no worker"),
        ("label,person\na,1\n", "no header line with the columns label and worker"),
        ("label,worker\n" + "".join(f"a,{n}\n" for n in range(10_001)), "10,001 diff"),
    ],
    ids=["empty", "absent", "many"],
)
def test_a_bad_column_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_owners(tmp_path / "t.csv", "worker", "label")


@pytest.mark.parametrize(
    ("values", "message"),
    [({}, "set noise.kind=file"), ({"noise.kind": "file", "tasks": 2}, "set tasks=1")],
)
def test_settings_that_contradict_it_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        Job(values=values | {"split.by": "worker"}, out="run").check()
