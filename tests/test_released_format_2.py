"""What format 2 stored keeps its framing and features, though `photos` has changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones import hub
from fedrnc.predict import Model
from fedrnc.runs import job as jobs
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.sweep.run import Sweep
from tests import farm
from tests.grid import DirectGrid, serve
from tests.programs import result_in

SITES = ["north", "south"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The runs name their backbone by the path at which it was made."""
    shutil.unpack_archive(Path(__file__).parent / "released/format-2.zip", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "folder_of", lambda *_: tmp_path / "backbone")
    return tmp_path


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def resume(stored, name, **changes):
    """With the very command that began the run."""
    preset, values = expected(stored, "runs")[name]
    grid = DirectGrid.simulating(2)
    if "data.sites" in values:
        values["data.sites"] = str(stored / "sites")
    else:
        grid.nodes = {
            node: {
                "site": site,
                "data": str(stored / "sites" / site),
                "state": str(stored / f"{name}-{site}"),
            }
            for node, site in enumerate(SITES)
        }
    job = jobs.Job.asking(preset, values | changes, stored / name, resume=True)
    serve({"job": job.model_dump_json()}, grid)
    return result_in(stored / name)


def head_of(out):
    return load_file(out / "checkpoint.safetensors")["weights/head.weight"]


@pytest.mark.parametrize("name", ["photos", "stretched", "no-preset"])
def test_a_model_predicts_as_it_did(stored, name):
    pictures = sorted(stored.glob("sites/north/1/*/*.png"))
    found = Model(stored / name, device="cpu").probabilities(pictures)
    assert np.allclose(found, expected(stored, "probabilities")[name], atol=1e-5)
    assert np.ptp(found, axis=0).max() > 1e-4


@pytest.mark.parametrize(
    ("name", "size", "crop"),
    [
        ("photos", 98, 0.875),
        ("stretched", 98, 0),
        ("no-preset", 64, 0),
        ("deployed", 98, 0.875),
        ("deployed-no-preset", 32, 0),
    ],
)
def test_a_run_learns_a_new_task_as_it_learned_the_first(stored, name, size, crop):
    before = result_in(stored / name)["config"]
    for site in SITES:
        farm.add(stored / "sites" / site / "2/grey", "grey", 6)
    result = resume(stored, name)
    assert (len(result["per_task"]), result["classes"][-1]) == (2, "grey")
    for key in ("method", "train", "buffer"):
        assert result["config"][key] == before[key]
    state = Checkpoint.load(stored / name).state
    assert state.settings.data.frame[:2] == (size, crop)
    assert (state.pretrained.width, state.pretrained.framed) == (8, None)
    assert resume(stored, name)["weights_sha256"] == result["weights_sha256"]


def test_a_killed_run_ends_as_the_unbroken_one_did(stored):
    unbroken, killed = stored / "replay", stored / "replay-killed"
    assert not np.allclose(head_of(killed), head_of(unbroken), atol=1e-4)
    resume(stored, "replay-killed")
    assert np.allclose(head_of(killed), head_of(unbroken), atol=1e-4)


def test_a_fit_that_was_killed_halfway_begins_again(stored):
    result = resume(stored, "photos-killed")
    assert result["config"]["fedrnc-sums"]["exchanges"] == 24
    rounds = Checkpoint.load(stored / "photos-killed").state.history.rounds
    assert [one.phase for one in rounds].count("moments") == 2
    pictures = sorted(stored.glob("sites/north/1/*/*.png"))
    found = Model(stored / "photos-killed", device="cpu").predict(pictures)
    assert [one.label for one in found] == [file.parent.name for file in pictures]


def test_a_run_refuses_to_be_told_the_new_framing(stored):
    with pytest.raises(UserError, match=r"data\.crop: the run began with 0\.875"):
        resume(stored, "photos", **{"data.crop": "whole"})


@pytest.mark.parametrize(("name", "size"), [("photos", 98), ("no-preset", 64)])
def test_a_sweep_goes_on_as_it_began(stored, monkeypatch, name, size):
    monkeypatch.setattr(jobs, "site_folders", lambda *_: SITES)  # at their old path
    file, out = stored / f"sweep-{name}.toml", stored / f"sweep-{name}"
    assert Sweep(file, [], out).waiting == []
    file.write_text(file.read_text().replace('["fedavg"]', '["fedavg", "replay"]'))
    [added] = Sweep(file, [], out).waiting
    assert (added.settings.data.size, added.settings.model.patch_means) == (size, False)
    for cell in Sweep(file, [], stored / "new").cells:
        assert cell.settings.data.frame[:2] == (224, "whole")
