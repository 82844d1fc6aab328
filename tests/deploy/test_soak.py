"""One cycle of the soak benchmark, with a change of every kind and one kill."""

import json
import os
import subprocess
import sys

import pytest
from soak.network import is_possible

from tests.programs import ROOT

pytestmark = pytest.mark.flower


def test_a_federation_left_to_itself_ends_with_a_new_runs_model(tmp_path):
    if not is_possible():
        pytest.skip("this user cannot make network namespaces with TUN devices")
    out, paths = (
        tmp_path / "soak",
        os.pathsep.join([str(ROOT / "benchmarks"), str(ROOT)]),
    )
    options = ["--cycles=1", "--exchanges=2", "--delay=5", "--idle=0", f"--out={out}"]
    command = [sys.executable, "-m", "soak", *options]
    environment = os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((out / "soak.json").read_text())
    assert [*report["checks"].values()] == [True] * 4
    assert report["decisions"] == 1 and report["packets"]["lost"]
    assert report["cycles"][0]["guests"] == ["remove", "add"]
