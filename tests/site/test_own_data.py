"""Training on sites' own folders, month after month."""

import shutil

import numpy as np
import pytest
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.predict import Model
from fedrnc.protocol import wire
from fedrnc.review.pictures import jpeg
from fedrnc.review.verdicts import StoredSite
from fedrnc.settings.values import flatten
from fedrnc.site.folder.forget import keep_tasks
from fedrnc.site.store.state import SiteState
from tests import farm
from tests.grid import DirectGrid, request_in, run
from tests.pictures import put


def test_classes_match_by_name_and_accuracy_comes_from_held_out_images(trained_farm):
    _, result, _ = trained_farm
    assert result["classes"] == [farm.FORMULA, "red", "blue"]
    assert result["accuracy"] > 80
    assert "allowing for wrong labels" in result["test_split"]
    assert "labels" not in result


def test_held_out_images_are_never_trained_on(trained_farm):
    folder = trained_farm[0]
    ledger = SiteState.load(folder / "run/sites/south").ledger
    assert 0 < ledger.held_out.sum() < 20
    assert not (ledger.held_out & ledger.held).any()
    assert (ledger.label == ledger.given)[ledger.held_out].all()


def test_no_file_or_task_name_leaves_a_site(trained_farm):
    headers = [reply.content["header"]["json"] for reply in trained_farm[2].received]
    assert any("red" in header for header in headers)
    assert not any(".png" in header or "/" in header for header in headers)


def test_a_merge_is_reported_and_a_setting_keeps_the_names_apart(tmp_path, said):
    for kept_apart, classes in ((False, 3), (True, 4)):
        folder = tmp_path / str(kept_apart)
        farm.first_task(folder / "sites")
        values = {
            "data.case-sensitive": kept_apart,
            "train.rounds": 1,
            "method": "replay",
        }
        assert len(farm.train(folder, values)["classes"]) == classes
    assert said().count("the class 'Red' at south is merged with 'red'") >= 1


def test_a_prototype_needs_enough_images_behind_it(tmp_path):
    farm.add(tmp_path / "sites/one/1/blue", "blue", 4)
    farm.add(tmp_path / "sites/one/1/red", "red")
    grid = DirectGrid.simulating(1)
    farm.train(tmp_path, {"method": "fedrnc", "train.rounds": 2}, grid)
    [sent] = [
        wire.unpacked(reply.content["prototypes"])
        for reply in grid.received
        if "prototypes" in reply.content
    ]
    assert sent["present"].tolist() == [False, True]
    assert not sent["means"][0].any()


def test_resuming_learns_only_what_is_new_after_old_files_are_gone(
    farm_copy, trained_farm
):
    for site in ("north", "south"):
        shutil.rmtree(farm_copy / "sites" / site / "1")
        keep_tasks(StoredSite(farm_copy / "run/sites" / site).folders, ["1"])
    farm.add(farm_copy / "sites/south/0 sorts first/grey", "grey")
    farm.add(farm_copy / "sites/west/1/grey", "grey")  # a new site
    grid = DirectGrid.simulating(3)
    result = farm.train(farm_copy, grid=grid, resume=True)

    assert {order.task for order in filter(None, map(request_in, grid.sent))} == {1}
    assert result["classes"] == [*trained_farm[1]["classes"], "grey"]
    assert result["left_out"] == {}
    assert result["untested"] == trained_farm[1]["classes"]

    squares = [farm.square(colour, 99) for colour in ("red", "green", "blue", "grey")]
    labels = [one.label for one in Model(farm_copy / "run").predict(squares)]
    assert labels == ["red", farm.FORMULA, "blue", "grey"]

    # A deleted file keeps its last verdict, and a picture only if it is buffered.
    before = {
        v.file: v for v in StoredSite(trained_farm[0] / "run/sites/north").verdicts()
    }
    north = StoredSite(farm_copy / "run/sites/north")
    buffered = north.state.ledger.buffered
    for verdict in north.verdicts():
        assert (verdict.score == before[verdict.file].score) != buffered[verdict.row]
    assert (
        sum(bool(jpeg(north, row, 64)) for row in range(len(buffered)))
        == buffered.sum()
        == 30
    )
    assert not north.cache.read([(s.file, s.digest) for s in north.samples])[1].any()


def test_an_open_task_survives_deleted_files_and_a_deleted_cache(tmp_path):
    def tidy_up(message, answer):
        if (order := request_in(message)) and order.step == 2:
            for cache in tmp_path.glob("run/sites/*/*.sqlite"):
                cache.unlink()
            shutil.rmtree(tmp_path / "sites/south/1/blue", ignore_errors=True)
        return answer()

    farm.first_task(tmp_path / "sites")
    values = {"train.rounds": 2, "method": "replay", "data.hold-out": 0}
    result = farm.train(tmp_path, values, DirectGrid.simulating(2, intercept=tidy_up))
    assert (result["left_out"], result["accuracy"]) == ({}, None)
    assert SiteState.load(tmp_path / "run/sites/south").ledger.held.sum() == 24


def test_deployed_sites_read_their_own_folders(tmp_path, trained_farm):
    folder, simulated, _ = trained_farm
    nodes = {
        i: {
            "site": name,
            "data": str(folder / "sites" / name),
            "state": str(tmp_path / name),
        }
        for i, name in enumerate(("north", "south"))
    }
    values = {
        k: v for k, v in flatten(simulated["config"]).items() if k != "data.sites"
    }
    result = run(tmp_path / "run", values, DirectGrid(nodes))
    assert result["weights_sha256"] == simulated["weights_sha256"]
    assert len(StoredSite(tmp_path / "north").verdicts()) == 52
    with pytest.raises(UserError, match="the run was deployed; add --superlink"):
        run(tmp_path / "run", values, resume=True)


def test_the_servers_own_test_folders_replace_the_held_out_images(tmp_path):
    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "test/RED", "red", 3)
    result = farm.train(
        tmp_path, {"data.test": str(tmp_path / "test"), "train.rounds": 1}
    )
    assert [*result["per_task"][0]["class_accuracy"]] == ["red"]
    assert not SiteState.load(tmp_path / "run/sites/north").ledger.held_out.any()


def test_a_bad_site_stops_the_run_before_it_begins(tmp_path):
    farm.first_task(tmp_path / "sites")
    with pytest.raises(UserError, match="only a benchmark has the true labels"):
        farm.train(tmp_path, {"method": "oracle"})
    farm.add(tmp_path / "sites/south/2/BLUE", "blue", 1)
    with pytest.raises(UserError, match=r"^south: the classes 'BLUE' and 'blue'"):
        farm.train(tmp_path)
    assert not (tmp_path / "run").exists()


def test_a_task_whose_site_was_away_is_learned_on_the_next_resume(farm_copy):
    def south_is_away(message, answer):
        south = grid.nodes[message.metadata.dst_node_id]["partition-id"] == 1
        return None if south and request_in(message) else answer()

    farm.add(farm_copy / "sites/south/2/grey", "grey")
    grid = DirectGrid.simulating(2, intercept=south_is_away)
    farm.train(
        farm_copy,
        {"federation.deadline": 0.01, "federation.quorum": 0.5},
        grid,
        resume=True,
    )
    farm.train(farm_copy, resume=True)
    assert Model(farm_copy / "run").predict([farm.square("grey")])[0].label == "grey"


def test_a_damaged_state_is_named(farm_copy):
    (farm_copy / "run/sites/north/state.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"^north: its stored state is damaged"):
        farm.train(farm_copy, resume=True)


def test_a_deployed_site_says_that_its_scale_is_in_question(tmp_path):
    put(tmp_path / "data/a/0.png", Image.fromarray(np.eye(16, dtype="u2") * 1000))
    node = {"site": "a", "data": f"{tmp_path}/data", "state": f"{tmp_path}/state"}
    values = {"data.name": None, "clients": 1, "federation.patience": 0}
    with pytest.raises(UserError, match="its operator has a question"):
        run(tmp_path / "run", values, DirectGrid({0: node}))


def test_a_deployed_sites_question_stays_at_the_site(tmp_path, caplog):
    for colour in ("red", "blue"):
        farm.add(tmp_path / f"data/{colour}/Jane Doe {colour}", colour, 3)
    node = {"site": "a", "data": f"{tmp_path}/data", "state": f"{tmp_path}/state"}
    values = {"data.name": None, "clients": 1, "federation.patience": 0}
    with pytest.raises(UserError, match="its operator has a question") as caught:
        run(tmp_path / "run", values, DirectGrid({0: node}))
    assert "Jane Doe" in caplog.text and "Jane" not in str(caught.value)


def test_with_a_frozen_backbone_only_the_buffers_pixels_are_held(
    tmp_path, frozen, monkeypatch
):
    farm.first_task(tmp_path / "a/sites")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    values = frozen | {"method": "replay", "buffer.size": 8, "train.rounds": 2}
    with monkeypatch.context() as patch:
        patch.setattr("fedrnc.site.client.lifecycle.Incremental._streams", False)
        held = farm.train(tmp_path / "a", values)
    for module in ("readers.dataset", "own.survey"):  # room for 12 of a task's 52
        monkeypatch.setattr(f"fedrnc.data_prep.{module}.MAX_BYTES", 12 * 16 * 16 * 3)
    monkeypatch.setattr("fedrnc.site.folder.own_data.CHUNK", 12)
    monkeypatch.setattr("fedrnc.maths.blocks.FEATURES", 12)
    streamed = farm.train(tmp_path / "b", values)
    assert streamed["weights_sha256"] == held["weights_sha256"]
    states = [SiteState.load(tmp_path / one / "run/sites/north") for one in "ab"]
    assert len(states[1].buffer) == 8 and (states[0].buffer == states[1].buffer).all()
