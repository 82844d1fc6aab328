"""The images with true labels that MR's server gets."""

import shutil

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.shards import Shard, read_test_shard
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.server.clean_data import clean_data
from fedrnc.strategies.one_task import mr
from fedrnc.sweep.plan import read_cells
from tests import farm
from tests.grid import STATIC, run

MR = {"method": "mr", "train.rounds": 1, "mr.epochs": 1}


def test_they_are_training_images_with_true_labels_and_no_test_image(tmp_path):
    run(tmp_path, STATIC | MR | {"noise.client-share": 1})
    state = Checkpoint.load(tmp_path).state
    truth = {}
    for shard in map(Shard, tmp_path.glob("data/site-*")):
        truth |= zip(map(bytes, shard.read(0).images), shard.truth()[0], strict=True)
    test = read_test_shard(tmp_path / "data/test")[0].images
    images, labels = clean_data(state, tmp_path, test, 0.1)
    assert len(images) == pytest.approx(len(truth) / 10, abs=2)
    assert [truth[bytes(i)] for i in images] == [state.classes.names[c] for c in labels]
    fewer, _ = clean_data(state, tmp_path, images[:5], 0.1)
    np.testing.assert_equal(fewer, images[5:])


def test_own_data_needs_a_folder_whose_names_are_read_like_the_sites(tmp_path, caplog):
    farm.first_task(tmp_path / "sites")
    with pytest.raises(UserError, match=r"data\.clean: mr needs class folders"):
        farm.train(tmp_path, MR)
    values = MR | {"data.clean": str(tmp_path / "clean")}
    with pytest.raises(UserError, match=r"data\.clean: .* is not a folder"):
        farm.train(tmp_path, values)
    farm.add(tmp_path / "clean/RED ", "red", 8)
    farm.add(tmp_path / "clean/grey", "grey", 8)
    with pytest.raises(UserError, match=r"data\.clean: .* at least 10 .* has 8"):
        farm.train(tmp_path, values, resume=(tmp_path / "run").exists())
    assert "leaves out 'grey', which no site has" in caplog.text
    farm.add(tmp_path / "clean/Blue", "blue", 8)
    farm.train(tmp_path, values, resume=True)
    assert "mr has 16 images with true labels at the server" in caplog.text


def test_the_test_folder_cannot_serve(tmp_path):
    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "test/red", "red", start=100)
    shutil.copytree(tmp_path / "test", tmp_path / "clean")
    values = {f"data.{name}": str(tmp_path / name) for name in ("test", "clean")}
    with pytest.raises(UserError, match="besides any test images, and has 0"):
        farm.train(tmp_path, MR | values)


class Mine(mr.MR):
    pass


def test_a_plugin_gets_none_of_a_benchmarks_true_labels(tmp_path):
    with pytest.raises(UserError, match=r"data\.clean: .*:Mine needs class folders"):
        run(tmp_path, STATIC | {"method": f"{__name__}:Mine"})


def test_a_sweep_marks_the_row_whatever_it_is_called(tmp_path):
    file = tmp_path / "sweep.toml"
    file.write_text('[grid]\nmethod = ["fedavg", { name = "mine", method = "mr" }]')
    rows = [cell.row for cell in read_cells(file, [], tmp_path)]
    assert rows == ["fedavg", "mine (clean data at the server)"]
