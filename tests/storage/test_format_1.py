"""What format 1 stored opens, resumes, reviews and predicts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.predict import Model
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.site.store.folders import StateFolders
from tests import farm
from tests.grid import DirectGrid, run, serve
from tests.programs import result_in
from tests.released import with_new_columns

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(RELEASED)
    shutil.unpack_archive(RELEASED / "format-1.zip", tmp_path)
    return tmp_path


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def resume(out, grid=None, **values):
    job = {"values": values, "out": str(out), "resume": True}
    serve({"job": json.dumps(job)}, grid or DirectGrid.simulating(2))
    return result_in(out)


def head_of(out):
    return load_file(out / "checkpoint.safetensors")["weights/head.weight"]


@pytest.mark.parametrize("name", ["benchmark", "frozen", "tuned", "farm/run"])
def test_a_model_predicts_as_it_did(stored, name):
    pictures = sorted(stored.glob("picture-*.png"))
    found = Model(stored / name, device="cpu").probabilities(pictures)
    assert np.allclose(found, expected(stored, "probabilities")[name], atol=1e-5)
    assert np.ptp(found, axis=0).max() > 1e-4


def test_a_finished_run_resumes_to_the_same_result(stored):
    before, after = result_in(stored / "benchmark"), resume(stored / "benchmark")
    for key in ("seconds", "bytes_up", "bytes_down", "version"):
        del before[key]
    config = before.pop("config")
    del config["federation"]["quorum"]  # its default is no longer written out
    for key, value in config.items():  # later releases may add settings
        found = after["config"][key]
        assert value.items() <= found.items() if type(value) is dict else value == found
    for old, new in zip(before.pop("per_task"), after["per_task"], strict=True):
        assert old.items() <= new.items()  # and figures
    assert before.items() <= after.items()


@pytest.mark.parametrize("name", ["benchmark", "plugin", "tuned"])
def test_a_killed_run_ends_as_the_unbroken_one_did(stored, name):
    """To within the rounding of another kind of CPU."""
    unbroken, killed = stored / name, stored / f"{name}-killed"
    assert not np.allclose(head_of(killed), head_of(unbroken), atol=1e-4)
    result = resume(killed)
    assert np.allclose(head_of(killed), head_of(unbroken), atol=1e-4)
    for key in ("labels", "work", "classes"):
        assert result[key] == result_in(unbroken)[key]


def test_a_killed_run_of_a_method_that_has_changed_goes_on_from_where_it_was(stored):
    """Its remaining rounds follow today's `fedrnc-plus`, so the weights differ."""
    unbroken, killed = stored / "plus", stored / "plus-killed"
    head, rounds = head_of(killed), (killed / "rounds.jsonl").read_text()
    result, before = resume(killed), result_in(unbroken)
    assert (killed / "rounds.jsonl").read_text().startswith(rounds)
    assert head_of(killed).shape == head_of(unbroken).shape
    assert not np.allclose(head_of(killed)[: len(head)], head, atol=1e-4)
    assert result["classes"] == before["classes"]
    assert len(result["per_task"]) == len(before["per_task"])
    for key in ("seen", "wrong"):
        assert result["labels"][key] == before["labels"][key]


def test_the_plugin_runs_from_the_start_and_with_a_method_of_ours(stored):
    values = {"method": "everything:Everything+everything:Doubter", "tasks": 1}
    labels = run(stored / "a", values | {"plugin.smoothing": 0.2})["labels"]
    assert labels["seen"] - labels["trusted"] == 3 * (5 - 3)
    values["method"] = "everything:Brief+fedrnc"
    assert run(stored / "b", values)["labels"]["caught"] > 0


def test_the_review_is_as_it_was(stored, command):
    assert command("review farm/run/sites/north --out again") == 0
    before, after = (stored / name / "review.csv" for name in ("review", "again"))
    assert after.read_bytes().splitlines() == with_new_columns(before)


@pytest.mark.parametrize("deployed", [False, True])
def test_own_sites_learn_a_new_task_and_keep_their_decisions(stored, command, deployed):
    sites = stored / "farm/sites"
    for site in sites.iterdir():
        farm.add(site / "2/grey", "grey")
    if deployed:
        state = stored / "deployed"
        nodes = {
            node: {"site": name, "data": str(sites / name), "state": str(state / name)}
            for node, name in enumerate(["north", "south"], 10)
        }
        result = resume(state / "run", DirectGrid(nodes))
    else:
        state = stored / "farm/run/sites"
        result = resume(state.parent, **{"data.sites": str(sites)})
    assert (len(result["per_task"]), result["classes"][-1]) == (2, "grey")
    assert Model(state / "south").classes == result["classes"]
    assert command(f"review {state / 'north'} --out again") == 0
    table = (stored / "again/review.csv").read_text(encoding="utf-8-sig")
    rows = {line.split(",")[0]: line.split(",") for line in table.splitlines()}
    found = [(rows[file][3], rows[file][5]) for file in farm.PLANTED]
    assert found == [("blue", "decided")] * 3 + [("", "excluded")]


def test_a_sweep_finds_its_cells_finished(stored, command):
    table = (stored / "sweep/sweep.csv").read_bytes()
    (stored / "sweep/sweep.csv").unlink()
    assert command("sweep sweep.toml --out sweep") == 0  # it may not start Flower
    assert (stored / "sweep/sweep.csv").read_bytes() == table


def test_a_preset_may_gain_the_keys_of_a_later_method(stored, command):
    assert resume(stored / "benchmark", **{"fednoro.warm-up": 0.25})["accuracy"]
    with pytest.raises(UserError, match=r"fedrnc\.min-samples: the run began with"):
        resume(stored / "benchmark", **{"fedrnc.min-samples": 9})
    assert command("sweep sweep.toml --out sweep --set fednoro.warm-up=0.25") == 0


def test_a_provisioned_folder_has_its_files_where_they_were(stored, command):
    assert command("provision keys --site north south --host server.example") == 0
    for file in expected(stored, "provisioned"):
        assert (stored / "keys" / file).is_file()


def test_a_model_and_a_run_keep_their_scaling(stored):
    dim = np.arange(256, dtype=np.uint16).reshape(16, 16) * 16
    model, pictures = Model(stored / "farm/run"), (dim, (dim >> 8).astype(np.uint8))
    deep, as_it_was = model.probabilities(map(Image.fromarray, pictures))
    assert np.allclose(deep, as_it_was, atol=1e-6)
    assert resume(stored / "benchmark")["config"]["data"]["bits"] == "format-1"


def test_a_frozen_run_keeps_its_way_to_make_features(stored):
    architecture = Checkpoint.load(stored / "frozen").state.architecture
    way = FeaturePass.of(architecture, "cpu")
    assert (way.precision, way.batch) == ("float32", 16)
    assert way.name == f"1-{architecture.pretrained.digest}"


def test_decisions_follow_a_task_that_is_renamed_before_the_first_resume(stored):
    sites = stored / "farm/sites"
    (sites / "north/1").rename(sites / "north/May")
    resume(stored / "farm/run", **{"data.sites": str(sites)})
    found = farm.verdicts(stored / "farm/run/sites/north")
    assert {verdict.task for verdict in found.values()} == {"May"}
    statuses = [found[file.replace("1/", "May/")].status for file in farm.PLANTED]
    assert statuses == ["decided"] * 3 + ["excluded"]


def test_a_site_is_read_whole_and_its_old_files_go_with_the_first_resume(stored):
    north = stored / "farm/run/sites/north"
    files = {path: path.read_bytes() for path in north.iterdir()}
    state, plan = StateFolders.find(north).load()
    assert {path: path.read_bytes() for path in north.iterdir()} == files
    assert state.header.counters == {"shared": 3, "judged": 3}
    assert state.header.summary.tally == [
        (3, 3, 3, 3, 3, 0, 0, 0),
        (4, 5, 4, 4, 5, 0, 0, 0),
        (0,) * 8,
    ]
    assert len(state.samples) == len(state.ledger.rival) == 52
    assert plan.outline.settings.data.bits == "format-1"
    resume(stored / "farm/run", **{"data.sites": str(stored / "farm/sites")})
    assert not (north / "plan.safetensors").exists()
    assert not (north / "images-1.sqlite").exists()


def test_a_state_with_another_sites_plan_is_refused(stored):
    sites = stored / "farm/run/sites"
    shutil.copy(sites / "south/plan.safetensors", sites / "north")
    with pytest.raises(UserError, match="do not belong together"):
        StateFolders.find(sites / "north")


def test_only_a_stored_run_may_have_its_scaling(stored, command):
    assert resume(stored / "benchmark", **{"data.bits": "format-1"})["accuracy"]
    with pytest.raises(UserError, match="format-1 is only for runs that began with it"):
        run(stored / "new", {"data.bits": "format-1"})
    assert "only for runs" in command("split demo --out x --set data.bits=format-1")
