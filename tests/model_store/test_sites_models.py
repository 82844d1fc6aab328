"""Every site has the run's numbered models, and follows the server's choice."""

import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from flwr.app import Error, Message

from fedrnc.base.errors import UserError
from fedrnc.cli.models import listing
from fedrnc.model_store.places import find_store
from fedrnc.model_store.store import ModelStore
from fedrnc.predict import Model
from fedrnc.protocol import events, wire
from fedrnc.protocol.models import ModelRequest
from fedrnc.results import numbering
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.site.store.predictions import PREDICTIONS
from tests import farm
from tests.consortium import Consortium

IMAGES = [farm.patchwork(colour, 999) for colour in ("red", "blue", "green")]


@pytest.fixture
def sites(tmp_path, monkeypatch, frozen):
    sites = Consortium(tmp_path, monkeypatch, frozen)
    sites.values["fedrnc-sums.exchanges"] = 2
    return sites


def says(path):
    return Model(path, device="cpu").probabilities(IMAGES)


def grow(sites, **options):
    sites.add("north", "green", "green", 6)
    return sites.fit(**options)


def deliveries(grid):
    return [m for m in grid.sent if m.metadata.message_type == "query.models"]


def losing_models(node):
    def intercept(message, answer):
        kind, to = message.metadata.message_type, message.metadata.dst_node_id
        lost = (kind, to) == ("query.models", node)
        return Message(Error(0, "OTHER"), reply_to=message) if lost else answer()

    return intercept


def test_a_site_predicts_as_the_server_does_and_is_sent_no_backbone(
    sites, command, capsys
):
    result = sites.fit({"fedrnc-sums.exchanges": 6})  # enough for a figure
    assert sites.everywhere() == ([1], 1)
    assert np.allclose(says(sites.state("west")), says(sites.out), atol=1e-6)
    sent = [wire.read_records(m.content) for m in deliveries(sites.grid)]
    names = {key for records in sent for key in records.get("model", {})}
    assert "head.weight" in names and not any("backbone" in key for key in names)

    assert command("models state/west --json") == 0
    [model] = json.loads(capsys.readouterr().out)["models"]
    assert model["figure"]["accuracy"] == result["accuracy"]
    assert model["classes"] == result["classes"]
    assert model["sites"] == {n: {"images": 32, "classes": 2} for n in sites.names}

    assert command("export state/west --out whole.safetensors") == 0
    card = Path("whole.card.md").read_text()
    assert card == Path(model["card"]).read_text()
    assert card == (sites.out / "model.card.md").read_text()
    assert np.array_equal(says("whole.safetensors"), says(sites.out))

    assert sites.fit()["model"]["number"] == 1  # nothing was new
    assert not any(m.content.array_records for m in deliveries(sites.grid))


def test_a_method_that_trains_a_network_hands_it_out_too(
    trained_farm, tmp_path, command
):
    run = trained_farm[0] / "run"
    assert np.array_equal(says(run / "sites/south"), says(run))
    assert command(f"export {run}/sites/south --out m.onnx") == 0
    pixels = np.stack([*map(np.asarray, IMAGES)])
    [found] = onnxruntime.InferenceSession("m.onnx").run(None, {"images": pixels})
    assert np.allclose(found, says(run), atol=1e-5)
    assert "name a folder in it" in command(f"predict {run}/sites {run}")
    assert "holds no model" in command(f"models {trained_farm[0]}/sites/north")


def test_sites_follow_the_server_back_unless_they_have_chosen(sites, command, capsys):
    sites.fit()
    first = says(sites.out)
    grow(sites)
    assert command("models state/west --use 2") == 0
    assert "there is no model 7; those kept: 1, 2" in command("models run --use 7")
    assert command("models run --use 1") == 0
    assert "Yet to follow" in capsys.readouterr().out
    assert np.array_equal(says(sites.out / "model.safetensors"), first)

    with pytest.raises(UserError, match="lacks south"):
        sites.fit(away=["south"])
    assert [sites.models(site)[1] for site in sites.names] == [1, 2, 2]
    assert listing(sites.out)["behind"] == ["south"]
    result = sites.fit()
    assert [sites.models(site)[1] for site in sites.names] == [1, 1, 2]
    assert "model 1 stays in use" in result["warnings"][-1]

    assert "is in use; first --use" in command("models run --remove 1")
    grow(sites)
    assert command("models run --remove 2") == 0
    sites.fit()
    assert sites.models("north") == ([1, 3], 3)
    assert Model(sites.state("west")).number == 2
    assert command("models state/west --follow") == 0
    assert Model(sites.state("west")).number == 3


def test_simulated_sites_follow_at_once(farm_copy, command):
    farm.add(farm_copy / "sites/north/2/grey", "grey", 8)
    farm.train(farm_copy, resume=True)
    assert "grey" in Model(farm_copy / "run/sites/south").classes
    assert command("models run --use 1") == 0
    assert "grey" not in Model(farm_copy / "run/sites/south").classes
    assert listing(farm_copy / "run")["behind"] == []


def test_a_site_that_missed_or_lost_a_model_gets_it_at_the_next_resume(sites):
    sites.fit()
    with events.listening((heard := []).append):
        grow(sites, intercept=losing_models(2))
    assert {e.site for e in heard if "gets its models" in str(e)} == {"south"}
    assert (sites.models("south"), sites.models("west")) == (([1], 1), ([1, 2], 2))
    find_store(sites.state("west")).file(2).unlink()
    sites.fit()
    assert sites.everywhere() == ([1, 2], 2)
    assert np.array_equal(says(sites.state("west")), says(sites.state("south")))


@pytest.mark.parametrize("rejoined", [False, True])
def test_forgetting_erases_the_models_that_a_site_shaped_also_where_they_were_chosen(
    sites, command, rejoined
):
    sites.fit({"federation.without": "west"}, away=["west"])
    sites.add("west", "only-there", "grey", 6)
    sites.fit({"federation.without": ""})
    assert sites.models("west") == ([2], 2)  # and none from before its time
    assert command("models state/south --use 2") == 0
    with pytest.raises(UserError, match="lacks south"):
        sites.fit({"federation.forget": "west"}, away=["south"])
    assert sites.models() == sites.models("north") == ([1], None)
    assert sites.models("west") == ([], None)
    with pytest.raises(UserError, match="no model in use"):
        Model(sites.state("north"))

    shutil.rmtree(sites.data("west") / "1/only-there")
    sites.fit({"federation.forget": ""} if rejoined else {})
    assert sites.models() == sites.models("south") == ([1, 3], 3)
    for folder in (
        sites.out,
        sites.state("south") / Checkpoint.load(sites.out).state.run,
    ):
        files = (file for file in folder.rglob("*") if file.is_file())
        assert not any(b"only-there" in file.read_bytes() for file in files)


@pytest.mark.parametrize("tasks", [["2"], ["1", "2"]])
def test_images_that_a_site_erases_take_the_earlier_models_with_them(
    sites, command, tasks
):
    farm.add(sites.data("north") / "2/grey", "grey", 6)
    sites.fit()
    assert command("models state/south --use 1") == 0
    for task in tasks:
        shutil.rmtree(sites.data("north") / task)
    assert command(f"forget state/north {' '.join(tasks)}") == 0
    sites.fit()
    assert sites.everywhere() == ([2], 2)
    sites.add("west", "green", "green", 6)
    sites.fit()
    assert sites.models("south") == ([2, 3], 3)


def test_erased_images_take_along_a_model_that_an_earlier_release_made(sites, command):
    farm.add(sites.data("north") / "2/grey", "grey", 6)
    sites.fit()
    for place in ("run/models", "state/*/*/models"):
        for folder in [*sites.folder.glob(place)]:
            shutil.rmtree(folder)
    for file in [*sites.folder.glob(f"state/*/*/{PREDICTIONS}")]:
        file.unlink()
    shutil.rmtree(sites.data("north") / "2")
    assert command("forget state/north 2") == 0
    sites.fit()
    assert sites.everywhere() == ([2], 2)
    grow(sites)
    assert sites.everywhere() == ([2, 3], 3)


def test_erased_images_take_along_a_model_that_never_reached_their_site(sites, command):
    sites.fit()
    farm.add(sites.data("north") / "2/grey", "grey", 6)
    sites.fit(intercept=losing_models(1))
    sites.add("west", "green", "green", 6)
    sites.fit(intercept=losing_models(1))
    shutil.rmtree(sites.data("north") / "2")
    assert command("forget state/north 2") == 0
    sites.fit(intercept=losing_models(1))
    assert sites.models() == ([4], 4)
    grow(sites)
    assert sites.everywhere() == ([4, 5], 5)


def test_erased_images_take_along_the_models_of_a_sites_other_runs(sites, command):
    farm.add(sites.data("north") / "2/grey", "grey", 6)
    sites.fit()
    first = find_store(sites.state("north"))
    sites.out = sites.folder / "second"
    sites.fit()
    shutil.rmtree(sites.data("north") / "2")
    assert command("forget state/north 2") == 0
    assert not first.file(1).exists() and sites.models("north") == ([1], 1)
    sites.out = sites.folder / "run"
    sites.fit()
    assert sites.everywhere() == ([2], 2)


def test_a_trial_run_never_takes_a_sites_model_away_unsaid(sites, command, caplog):
    def all_but_the_model(message, answer):
        lost = "model" in message.content.array_records
        return Message(Error(0, "OTHER"), reply_to=message) if lost else answer()

    def knows_green(site):
        return "green" in Model(sites.state(site)).classes

    sites.fit()
    first = find_store(sites.state("west")).run
    assert command("models state/north --hold") == 0
    assert command("models state/south --use 1") == 0
    assert "not the state of a deployed site" in command("models run --hold")
    sites.out = sites.folder / "trial"
    grow(sites, intercept=all_but_the_model)
    assert not knows_green("west") and "--hold" not in caplog.text
    sites.fit()
    assert [*map(knows_green, sites.names)] == [False, False, True]
    assert f"fedrnc models {first} --hold" in caplog.text
    assert command(f"models {first} --hold") == 0
    assert command("models state/north --release") == 0
    assert [*map(knows_green, sites.names)] == [True, False, False]


def test_a_site_that_is_left_out_gets_no_further_model_of_its_shaping(farm_copy):
    farm.add(farm_copy / "sites/north/2/grey", "grey", 8)
    farm.train(farm_copy, {"federation.without": "south"}, resume=True)
    assert "south" in listing(farm_copy / "run")["models"][-1]["sites"]
    found = listing(farm_copy / "run/sites/south")
    assert ([one["number"] for one in found["models"]], found["in_use"]) == ([1], 1)


def test_a_store_stays_the_same_size_and_keeps_the_model_in_use(
    trained_farm, tmp_path, monkeypatch
):
    checkpoint, result = Checkpoint.load(trained_farm[0] / "run"), trained_farm[1]
    server, site = ModelStore(tmp_path / "server"), ModelStore(tmp_path / "site")
    numbering.publish(server.run, checkpoint, result)
    aside = numbering.gate.Verdict(False, "it is worse", 1)
    monkeypatch.setattr(numbering.gate, "judge", lambda *_: aside)
    for fit in range(14):
        numbering.publish(server.run, checkpoint, result | {"weights_sha256": str(fit)})
        catalogue = server.catalogue()
        for number in site.follow("north", "run", offer := catalogue.offer("north")):
            site.follow("north", "run", offer, (catalogue.find(number), Path.touch))
    for store in (server, site):
        assert [one.number for one in store.catalogue().models] == [1, *range(7, 16)]
        assert store.catalogue().current == 1
        assert len([*store.folder.glob("[!.]*")]) == 2 * 10 + 1


def test_a_kill_at_any_write_leaves_a_whole_model_in_use(sites, monkeypatch):
    sites.fit()
    sites.add("north", "green", "green", 6)
    replace, kills = os.replace, []

    def kill_once_at_each(source, target):
        place = Path(target)
        if "model" in place.name + place.parent.name and place not in written:
            written.append(place)
            replace(source, target)
            if kills.count(place) < 1 + 2 * (place.name == "catalogue.safetensors"):
                kills.append(place)
                raise KeyboardInterrupt
        else:
            replace(source, target)

    monkeypatch.setattr(os, "replace", kill_once_at_each)
    for _ in count():
        written, before = [], len(kills)
        with suppress(KeyboardInterrupt):
            sites.fit()
        for folder in (sites.out, sites.state("north")):
            assert Model(folder).number == listing(folder)["in_use"]
        if len(kills) == before:
            break
    assert len(kills) > 12
    assert sites.everywhere() == ([1, 2], 2)
    assert Model(sites.out / "model.safetensors").number == 2


def test_a_site_refuses_all_but_a_working_model_of_its_run(sites):
    sites.fit()
    sound = next(m for m in deliveries(sites.grid) if m.content.array_records)
    request = wire.read_header(sound, ModelRequest)
    arrays, info = wire.read_records(sound.content)["model"], request.model
    before = says(sites.state("north"))

    def answer(arrays, **changes):
        other = info.model_copy(update={"number": 2} | changes)
        offer = request.offer.model_copy(
            update={"digests": {2: other.digest()}, "in_use": 2}
        )
        header = request.model_copy(update={"offer": offer, "model": other})
        content = wire.content(header, {"model": wire.packed(arrays)})
        reply = sites.grid.answer(Message(content, 1, "query.models"))
        return reply.error.reason if reply.has_error() else None

    weight = arrays["head.weight"]
    for flaw in (
        {"head.weight": weight * np.nan},
        {"head.weight": weight[:, 1:]},
        {"head.weight": weight.astype("f8")},
        {"backbone.more": weight},
        {"strangeness.more": weight},
        {"strangeness.means": weight[:, 1:]},
    ):
        assert answer(arrays | flaw) == "RECORDS"
    assert answer(arrays, classes=["one"]) == answer(arrays, run="other") == "RECORDS"
    assert sites.models("north") == ([1], 1)
    assert np.array_equal(says(sites.state("north")), before)
    assert answer(arrays) is None
