"""A kill at the start of a run, of a fit or of forgetting loses nothing."""

import os
import shutil
from pathlib import Path

import pytest

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.review.verdicts import Status
from fedrnc.runs.checkpoint import stored_state
from tests import farm
from tests.grid import DirectGrid, request_in, run
from tests.pictures import put

QUICK = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 2, "fedrnc.min-samples": 3}


@pytest.fixture
def values(tmp_path, frozen):
    farm.add(tmp_path / "sites/north/red", "red", 12)
    farm.add(tmp_path / "sites/north/red", "blue", 2, start=100)
    farm.add(tmp_path / "sites/north/blue", "blue", 12)
    farm.add(tmp_path / "sites/west/only-here", "grey", 6)
    return frozen | QUICK


def test_a_kill_in_the_first_scan_can_be_resumed_or_started_again(
    tmp_path, values, monkeypatch
):
    def scan_and_copy(*arguments):
        found = scan(*arguments)
        if not killed.exists():  # as a kill leaves it, with no clean-up
            shutil.copytree(tmp_path / "run", killed)
        return found

    scan, killed = ImageCache.scan, tmp_path / "killed"
    monkeypatch.setattr(ImageCache, "scan", scan_and_copy)
    whole = farm.train(tmp_path, values)["weights_sha256"]
    for resume in (False, True):
        shutil.rmtree(tmp_path / "run")
        shutil.copytree(killed, tmp_path / "run")
        assert farm.train(tmp_path, values, resume=resume)["weights_sha256"] == whole
        with pytest.raises(UserError, match="already holds a run"):
            farm.train(tmp_path, values)


def test_a_kill_as_forgetting_begins_keeps_the_request(tmp_path, values, monkeypatch):
    def die_after_the_model(path, missing_ok=False):
        unlink(path, missing_ok)
        if path.name == "model.safetensors":
            raise KeyboardInterrupt

    farm.train(tmp_path, values)
    unlink, forget = Path.unlink, {"federation.forget": "west"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", die_after_the_model)
        farm.train(tmp_path, values | forget, DirectGrid.simulating(1), resume=True)
    result = farm.train(tmp_path, values, DirectGrid.simulating(1), resume=True)
    assert ([*result["forgotten"]], result["classes"]) == (["west"], ["blue", "red"])
    assert not (tmp_path / "run/sites/west").exists()


def test_a_deployment_forgets_before_it_waits_for_a_site(tmp_path, values):
    class Killed(DirectGrid):
        def get_node_ids(self):
            raise KeyboardInterrupt

    text = f'backbones = ["{values["model.name"]}"]\nsecure-sum = false'
    policy, out = put(tmp_path / "policy.toml", text.encode()), tmp_path / "run"
    nodes = {
        i: {"site": name, "data": str(tmp_path / "sites" / name), "policy": str(policy)}
        | {"state": str(tmp_path / name)}
        for i, name in enumerate(("north", "west"))
    }
    run(out, values, DirectGrid(nodes))
    with pytest.raises(KeyboardInterrupt):
        run(out, values | {"federation.forget": "west"}, Killed(nodes), resume=True)
    assert [*stored_state(out).sites.forgotten] == ["west"]
    assert not (out / "model.safetensors").exists()


def test_the_review_keeps_its_scores_while_a_fit_is_interrupted(tmp_path, values):
    def stop(message, answer):
        reply = answer()
        if request_in(message):
            raise KeyboardInterrupt
        return reply

    farm.train(tmp_path, values := values | {"privacy.blur": False})
    before = farm.verdicts(state := tmp_path / "run/sites/north")
    assert before["red/blue-100.png"].suggested == "blue"
    farm.add(tmp_path / "sites/north/apple", "green", 6)  # it shifts the classes
    farm.move(tmp_path / "sites/north", "red/blue-101.png", "blue/blue-101.png")
    grid = DirectGrid.simulating(2, intercept=stop)
    with pytest.raises(KeyboardInterrupt):
        farm.train(tmp_path, values | {"classes.rename": "blue=navy"}, grid, True)
    now = farm.verdicts(state)
    assert len(now) == 32
    for file, verdict in now.items():
        old = before.get(file)
        assert verdict.status == (old.status if old else Status.PENDING)
        if old:
            assert verdict.score == old.score
            assert verdict.suggested == old.suggested.replace("blue", "navy")


def test_a_new_file_and_its_new_folders_outlast_a_power_cut(tmp_path, monkeypatch):
    path, synced = tmp_path / "new/file", []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists()))
    )
    storage.write_atomically(path, b"charge")
    inodes = [one.stat().st_ino for one in (path, path.parent, tmp_path)]
    assert synced == [*zip(inodes, (False, True, True), strict=True)]
