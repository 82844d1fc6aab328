"""Revisions of a model on the Hub, with a stand-in for its downloads."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
from huggingface_hub import constants, errors

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones import hub, pretrained
from fedrnc.protocol.messages import JoinRequest, SiteError
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.architecture import Architecture, Pretrained
from fedrnc.site.client import guard
from fedrnc.site.client.node import Node
from fedrnc.site.control.policy import Policy
from fedrnc.strategies.checks import build_settings
from tests.backbones import save_vit
from tests.grid import run

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def commits(tmp_path, vit, monkeypatch):
    """Folders by their commit, the last being `main`. Downloads go to `hub`."""
    known, model = {OLD: vit}, tmp_path / "hub" / "models--some--model"

    def download(name, revision, allow_patterns):
        commit = revision or [*known][-1]
        if not revision:
            (model / "refs").mkdir(parents=True, exist_ok=True)
            (model / "refs/main").write_text(commit)
        target = model / "snapshots" / commit
        target.mkdir(parents=True, exist_ok=True)
        for file in (f for p in allow_patterns for f in Path(known[commit]).glob(p)):
            shutil.copy(file, target)
        return target

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return known


def design_of_a_run(out, **values):
    result = run(out, {"model.name": "some/model", "tasks": 1} | values)
    return result["backbone"]["revision"], Checkpoint.load(out).state.architecture


def test_a_later_site_gets_the_commit_that_the_run_began_with(tmp_path, commits):
    revision, architecture = design_of_a_run(tmp_path / "run")
    assert revision == OLD
    commits[NEW] = save_vit(tmp_path / "new", seed=1)
    shutil.rmtree(tmp_path / "hub")
    assert hub.folder_of("some/model").name == NEW
    assert hub.checked_folder(architecture).name == OLD


def test_another_commit_with_the_same_files_needs_no_download(tmp_path, commits):
    _, architecture = design_of_a_run(tmp_path / "run")
    commits[NEW] = commits.pop(OLD)
    shutil.rmtree(tmp_path / "hub")
    hub.folder_of("some/model")
    assert hub.checked_folder(architecture).name == NEW


def test_a_user_can_name_the_commit(tmp_path, commits):
    commits[NEW] = save_vit(tmp_path / "new", seed=1)
    assert design_of_a_run(tmp_path / "run", **{"model.revision": OLD})[0] == OLD
    with pytest.raises(UserError, match=r"model\.revision"):
        build_settings({"model.revision": OLD})


def admitted_spec(architecture, backbones, **told):
    policy = Policy.model_validate({"backbones": backbones, "secure-sum": False})
    node = Node("north", Path(), None, policy=policy)
    greeting = JoinRequest(
        settings=build_settings({"model.name": architecture.model}),
        folder=Path(),
        run="20260101-000000-00000000",
        pretrained=architecture.pretrained.model_copy(update=told),
    )
    return guard.admitted(node, greeting).pretrained


def test_a_guarded_site_downloads_only_a_commit_that_it_lists(tmp_path, commits):
    _, architecture = design_of_a_run(tmp_path / "run")
    commits[NEW] = save_vit(tmp_path / "new", seed=1)
    shutil.rmtree(tmp_path / "hub")
    for listed in ("some/model", f"some/model@{NEW}"):
        with pytest.raises(SiteError):
            admitted_spec(architecture, [listed])
    assert not [*tmp_path.glob(f"hub/*/snapshots/{OLD}")]
    assert admitted_spec(architecture, [f"some/model@{OLD}"]) == architecture.pretrained


def test_a_guarded_site_describes_the_network_for_itself(tmp_path, commits):
    _, architecture = design_of_a_run(tmp_path / "run")
    told = {"std": (0, 0, 0), "config": "{}", "bgr": True}
    assert (
        admitted_spec(architecture, ["some/model"], **told) == architecture.pretrained
    )


def test_a_server_cannot_name_a_path_as_the_commit():
    spec = {"config": "", "size": 1, "mean": [], "std": [], "pooled": True}
    with pytest.raises(ValueError, match="revision"):
        Pretrained(**spec, width=1, digest="0", revision="../../other")


def test_a_download_that_stopped_halfway_is_taken_up_again(commits):
    processor = hub.folder_of("some/model") / "preprocessor_config.json"
    processor.unlink()
    hub.folder_of("some/model")
    assert processor.exists()


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (errors.GatedRepoError, "is gated; accept its terms"),
        (errors.RevisionNotFoundError, "has no revision v2"),
        (errors.RepositoryNotFoundError, "check the name"),
    ],
)
def test_a_refusal_is_named(monkeypatch, kind, advice):
    def refuse(*_, **__):
        request = httpx.Request("GET", "http://127.0.0.1")
        raise kind("no", response=httpx.Response(403, request=request))

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(UserError, match=advice):
        hub.folder_of("some/model", "v2")


def with_processor(folder, mean):
    """As transformers 5 saves the processor of a model that also reads text."""
    path = Path(folder, "preprocessor_config.json")
    nested = json.loads(path.read_text()) | {"image_mean": [mean] * 3}
    path.with_name(hub.PROCESSOR).write_text(json.dumps({"image_processor": nested}))
    return path


def test_a_composite_processor_is_downloaded_once(tmp_path, commits, vit):
    commits[NEW] = shutil.copytree(vit, tmp_path / "new")
    with_processor(commits[NEW], 0.25).unlink()
    spec = pretrained.open_backbone("some/model", 32).spec
    assert spec.mean == pytest.approx([0.25] * 3)
    commits.clear()
    assert hub.folder_of("some/model").name == NEW


def test_the_digest_covers_it_and_an_earlier_digest_still_holds(tmp_path, vit):
    folder = shutil.copytree(vit, tmp_path / "model")
    spec = pretrained.open_backbone(str(folder), 32).spec
    with_processor(folder, 0.25)
    earlier, now = (
        Architecture(model=str(folder), size=32, pretrained=spec.model_copy(update=new))
        for new in ({}, {"digest": hub.digest_of(folder, 32)})
    )
    assert hub.checked_folder(earlier) == hub.checked_folder(now) == folder
    with_processor(folder, 0.75)
    with pytest.raises(UserError, match="differs from the one"):
        hub.checked_folder(now)
