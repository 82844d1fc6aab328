"""What format 2 stored opens, resumes, reviews and predicts, with its own framing."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydantic import RootModel
from safetensors.numpy import load_file

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.cli import oversight
from fedrnc.deploy.app_code import AppCode
from fedrnc.deploy.approvals import Approvals
from fedrnc.deploy.site import node_config
from fedrnc.flower.bundles import CLIENT_APP
from fedrnc.learning.backbones import hub
from fedrnc.model_store.store import ModelStore
from fedrnc.predict import Model
from fedrnc.protocol import wire
from fedrnc.runs import job as jobs
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.site.control.budget import Account, spent
from fedrnc.site.store.folders import StateFolders
from fedrnc.sweep.run import Sweep
from tests import farm
from tests.grid import DirectGrid, request_in, serve
from tests.programs import result_in
from tests.provisioned import NODES, Provisioned
from tests.released import with_new_columns

SITES = ["north", "south"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The runs name their backbone by the path at which it was made."""
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-2.zip", tmp_path)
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
    elif name.startswith("deployed"):
        policy = stored / "added.toml"  # the default one allows no backbone's folder
        policy.write_text(f'backbones = ["{values["model.name"]}"]\nsecure-sum = false')
        grid.nodes = deployed(stored, name, "sites", policy)
    return go_on(stored, name, values | changes, grid, preset)


def deployed(stored, name, sites, policy):
    return {
        node: {
            "site": site,
            "data": str(stored / sites / site),
            "state": str(stored / f"{name}-{site}"),
            "policy": str(policy),
        }
        for node, site in enumerate(SITES)
    }


def go_on(stored, name, values, grid, preset=None):
    job = jobs.Job.asking(preset, values, stored / name, resume=True)
    serve({"job": job.model_dump_json()}, grid)
    return result_in(stored / name)


def head_of(out):
    return load_file(out / "checkpoint.safetensors")["weights/head.weight"]


@pytest.mark.parametrize("name", ["photos", "stretched", "no-preset", "curated"])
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


@pytest.mark.parametrize("name", ["photos", "no-preset"])
def test_a_runs_model_becomes_its_first_and_reaches_its_sites(stored, name, command):
    pictures, site = sorted(stored.glob("sites/north/1/*/*.png")), f"{name}/sites/south"
    assert resume(stored, name)["model"]["number"] == 1
    farm.add(stored / "sites/north/2/grey", "grey", 6)
    assert resume(stored, name)["model"]["number"] == 2
    assert "grey" in Model(stored / site).classes
    assert command(f"models {name} --use 1") == 0
    for folder in (name, site):
        found = Model(stored / folder, device="cpu").probabilities(pictures)
        assert np.allclose(found, expected(stored, "probabilities")[name], atol=1e-5)
    assert not ModelStore(stored / name).catalogue().offer("newcomer").digests


@pytest.mark.parametrize("name", ["replay", "benchmark"])
def test_a_killed_run_ends_as_the_unbroken_one_did(stored, name):
    unbroken, killed = stored / name, stored / f"{name}-killed"
    assert not np.allclose(head_of(killed), head_of(unbroken), atol=1e-4)
    resume(stored, killed.name)
    assert np.allclose(head_of(killed), head_of(unbroken), atol=1e-4)


@pytest.mark.parametrize("name", ["deployed", "deployed-no-preset"])
def test_a_deployed_run_gets_secure_sums_and_keeps_its_model(stored, monkeypatch, name):
    before, values = result_in(stored / name), expected(stored, "runs")[name][1]
    sites = Provisioned(stored / "new", monkeypatch, SITES)
    sites.set_policy(f'backbones = ["{values["model.name"]}"]')
    nodes = {}
    for site in SITES:
        keys, state = stored / "new/keys/sites" / site, stored / f"{name}-{site}"
        nodes[NODES[site]] = node_config(
            keys, stored / "sites" / site, state, None, None
        )
    result = go_on(stored, name, {}, DirectGrid(nodes))
    assert result["weights_sha256"] == before["weights_sha256"]
    farm.add(stored / "sites/north/2/grey", "grey", 6)
    result = go_on(stored, name, {}, grid := DirectGrid(nodes))
    assert {bool(r.masking) for r in map(request_in, grid.sent) if r} == {True}
    assert "saw each site's replies in earlier rounds" in result["protection"]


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


def test_the_review_is_as_it_was(stored, command):
    line = "review curated/sites/north --data curated-sites/north --out again"
    assert command(line) == 0
    before, after = (
        stored / name / "review.csv" for name in ("curated-review", "again")
    )
    # A decision that the model has learned has no score now, and so another place.
    lines = [
        re.sub(rb",[\d.]+,(decided|excluded),", rb",,\1,", line)
        for line in with_new_columns(before)
    ]
    found = after.read_bytes().splitlines()
    assert sorted(found) == sorted(lines)
    assert [x for x in found if b",ok," in x] == [x for x in lines if b",ok," in x]


def test_decisions_a_new_name_a_forgotten_site_and_a_gone_task_outlast_a_fit(stored):
    sites, north = stored / "curated-sites", stored / "curated/sites/north"
    before = StateFolders.find(north).load()[0].header.fit_number
    assert before > 0
    farm.add(sites / "south/1/red", "red", 1)
    result = go_on(
        stored, "curated", {"data.sites": str(sites)}, DirectGrid.simulating(2)
    )
    assert sorted(result["classes"]) == ["blue", "lime", "red"]  # west alone had grey
    assert not north.with_name("west").exists()
    state = StateFolders.find(north).load()[0]
    assert state.header.fit_number == before + 1
    decided = {s.file: s.decision for s in state.samples if s.decision is not None}
    assert decided == {
        "1/red/45.png": "green",
        "1/red/65.png": "",
        "1/red/40.png": "red",
    }
    assert [s.task for s in state.samples if s.kept] == ["2"] * 6


def test_a_site_has_its_log_its_approvals_and_its_spent_budget(stored):
    state, before = stored / "private-north", expected(stored, "private")
    assert Account.load(state).model_dump() == before.pop("account") | {"unbounded": []}
    found = oversight.status(state)
    assert found.pop("budget") == pytest.approx(before.pop("budget"))
    assert found == before
    [refused] = state.glob("code.refused/*.fab")
    assert not Approvals(state).allow(AppCode.from_fab(refused.read_bytes()))
    assert Approvals(state).allow(AppCode(CLIENT_APP, {"approved.py": b""}))


def test_a_private_fit_goes_on_and_no_noise_is_drawn_or_charged_twice(stored):
    state, sent = stored / "private-north", []
    [noisy] = state.glob("*/noisy.safetensors")
    kept, before = storage.load_records(noisy, RootModel[dict])[1], Account.load(state)

    def listen(message, answer):
        reply = answer()
        if request_in(message) and message.metadata.dst_node_id == 0:
            sent.append(wire.read_records(reply.content))
        return reply

    nodes = deployed(
        stored, "private", "private-sites", policy := stored / "policy.toml"
    )
    policy.write_text(policy.read_text() + "\nsecure-sum = false")
    go_on(stored, "private", {}, DirectGrid(nodes, listen))
    np.testing.assert_equal(sent[0], kept)
    after = Account.load(state).releases
    assert after[: len(before.releases)] == before.releases
    assert len(after) - len(before.releases) == sum(map(bool, sent[1:])) > 0
    assert spent(state).epsilon == pytest.approx(4)


@pytest.mark.parametrize("name", ["secure-killed", "secure-masked"])
def test_a_secure_fit_goes_on_within_its_budget(stored, name):
    """The second was killed once a site had given its shares for unmasking."""
    north, steps = stored / name / "sites/north", set()
    before = Account.load(north).releases

    def listen(message, answer):
        if request := request_in(message):
            steps.add(request.step)
        return answer()

    values = {"data.sites": str(stored / "sites")}
    result = go_on(stored, name, values, DirectGrid.simulating(2, intercept=listen))
    assert sorted(result["classes"]) == ["green", "red"]
    assert min(steps) == (3 if name == "secure-masked" else 2)
    assert before and Account.load(north).releases[: len(before)] == before
    assert spent(north).epsilon == pytest.approx(4)


def test_a_run_keeps_its_scaling_of_deep_images(stored):
    result = resume(stored, "benchmark-killed", **{"data.bits": "auto"})
    assert result["config"]["data"]["bits"] == "format-2:auto"
