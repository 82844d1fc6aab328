"""Files with a pretrained backbone outlast an upgrade of transformers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones.weight_names import (
    NETWORK,
    check_names,
    in_memory,
    on_disk,
)
from fedrnc.predict import Model
from fedrnc.runs.checkpoint import Checkpoint
from tests.grid import DirectGrid, run
from tests.programs import ROOT

OLDER = Path(sys.prefix) / "older"
THERE = """
import sys, numpy, transformers
from pathlib import Path
from fedrnc.predict import Model
from tests.grid import DirectGrid, run

assert transformers.__version__ == "5.17.0"
folder = Path(sys.argv[1])
pictures = sorted(folder.glob("picture-*.png"))
numpy.save(folder / "read.npy", Model(folder / "run").probabilities(pictures))
values = {"tasks": 1, "model.name": str(folder / "backbone")}
run(folder / "older", values, DirectGrid.simulating(1))
numpy.save(folder / "written.npy", Model(folder / "older").probabilities(pictures))
"""


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """A fine-tuned DINOv2, whose weights have other names in memory."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shutil.unpack_archive(ROOT / "tests/released/format-1.zip", tmp_path)
    values = {"model.name": str(tmp_path / "backbone"), "model.frozen": False}
    values |= {"method": "icarl", "tasks": 1}
    run(tmp_path / "run", values, DirectGrid.simulating(1))
    return tmp_path


def test_every_file_holds_the_checkpoints_own_names(tuned):
    own = {*load_file(tuned / "backbone/model.safetensors")}
    for file in ("model", "checkpoint", "sites/site-1/state"):
        stored = load_file(tuned / "run" / f"{file}.safetensors")
        assert {key.partition(NETWORK)[2] for key in stored} - {""} == own


@pytest.mark.skipif(not OLDER.exists(), reason="`scripts/setup dev` installs it")
def test_a_model_written_under_one_transformers_is_read_under_another(tuned):
    environment = os.environ | {"PYTHONPATH": str(OLDER)}
    command = [sys.executable, "-c", THERE, tuned]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    pictures = sorted(tuned.glob("picture-*.png"))
    for folder, there in [("run", "read.npy"), ("older", "written.npy")]:
        here = Model(tuned / folder).probabilities(pictures)
        assert np.allclose(here, np.load(tuned / there), atol=1e-5)
        assert np.ptp(here, axis=0).max() > 1e-3


def test_a_methods_own_arrays_named_after_the_weights_stay_as_they_are(tuned):
    checkpoint = Checkpoint.load(tuned / "run")
    architecture, weights = (
        checkpoint.state.architecture,
        checkpoint.records["weights"],
    )
    records = {
        "longer": {f"{key}.m": value for key, value in weights.items()},
        "norms": {key: np.linalg.norm(value) for key, value in weights.items()},
        "doubles": {key: value.astype(float) for key, value in weights.items()},
        "weights": weights,
    }
    np.testing.assert_equal(
        in_memory(architecture, on_disk(architecture, records)), records
    )
    with pytest.raises(UserError, match="upgrade transformers"):
        check_names(architecture, records["longer"])
