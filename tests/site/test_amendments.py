"""Methods that train on: what they follow of a change, and what they cannot."""

import pytest

from fedrnc.base.errors import UserError
from fedrnc.predict import Model
from fedrnc.review.verdicts import StoredSite
from fedrnc.strategies.catalogue import built_in
from tests import farm
from tests.grid import DirectGrid

CONTINUAL = [
    name
    for name, kind in built_in().items()
    if not (kind.spec.one_task or kind.spec.refits or kind.spec.true_labels)
]


def north(folder):
    return folder / "run/sites/north"


def test_added_and_relabelled_files_are_learned_and_deleted_ones_leave(
    farm_copy, caplog
):
    root, site = farm_copy / "sites/north", StoredSite(north(farm_copy))
    buffered = next(
        row
        for row in site.state.ledger.buffered.nonzero()[0]
        if site.samples[row].file not in farm.PLANTED
    )
    pixels = site.state.buffer[site.state.ledger.buffered[:buffered].sum()].tobytes()
    (root / site.samples[buffered].file).unlink()
    farm.add(root / "1/grey", "grey")
    farm.move(root, farm.PLANTED[0], "1/blue/a.png")
    result = farm.train(farm_copy, resume=True)

    assert (len(result["per_task"]), result["classes"][-1]) == (2, "grey")
    assert (
        Model(farm_copy / "run").predict([farm.square("grey", 99)])[0].label == "grey"
    )
    verdicts = farm.verdicts(north(farm_copy))
    assert (len(verdicts), verdicts["1/blue/a.png"].given) == (52 + 24 - 1, "blue")
    assert pixels not in (north(farm_copy) / "state.safetensors").read_bytes()
    assert "2 deleted or relabelled file(s)" in caplog.text
    assert farm.train(farm_copy, resume=True)["work"] == result["work"]


def test_a_renamed_task_is_no_new_one(farm_copy, trained_farm):
    (farm_copy / "sites/north/1").rename(farm_copy / "sites/north/May")
    assert farm.train(farm_copy, resume=True)["work"] == trained_farm[1]["work"]
    assert {v.task for v in farm.verdicts(north(farm_copy)).values()} == {"May"}


@pytest.mark.parametrize("method", CONTINUAL)
def test_every_method_takes_a_decision_without_a_new_task(tmp_path, method):
    farm.first_task(tmp_path / "sites")
    values = {
        "method": method,
        "train.rounds": 2,
        "train.epochs": 1,
        "data.hold-out": 0,
    }
    values |= {"glfc.reveal-images": True, "glfc.inversion-steps": 2}
    values |= {"fedrnc.min-samples": 4} if method == "fedcbc" else {}
    values |= {"model.name": "cnn"} if method == "target" else {}
    first = farm.train(tmp_path, values)
    farm.decide(tmp_path, north(tmp_path), [f"{f},retype,teal" for f in farm.PLANTED])
    for file in tmp_path.glob("sites/south/1/blue/*"):
        file.unlink()
    result = farm.train(tmp_path, values, resume=True)
    assert (result["classes"][-1], result["left_out"]) == ("teal", {})
    assert result["work"] > first["work"]

    farm.decide(tmp_path, north(tmp_path), [f"{farm.PLANTED[0]},withdraw,"])
    assert farm.train(tmp_path, values, resume=True)["left_out"] == {}
    site = StoredSite(north(tmp_path))
    [row] = [v.row for v in site.verdicts() if v.file == farm.PLANTED[0]]
    assert not site.state.ledger.decided[row]
    assert result["classes"][site.state.ledger.given[row]] == "red"


def test_a_run_with_no_task_left_says_that_it_cannot_learn_a_change(tmp_path, caplog):
    farm.first_task(tmp_path / "sites")
    values = {"method": "feddiv", "train.rounds": 1}
    first = farm.train(tmp_path, values)
    farm.add(tmp_path / "sites/north/1/grey", "grey", 2)
    assert farm.train(tmp_path, values, resume=True)["work"] == first["work"]
    assert "start a new run to learn them" in caplog.text


def test_a_class_can_be_renamed_and_the_rest_is_refused_by_name(
    farm_copy, trained_farm
):
    result = farm.train(farm_copy, {"classes.rename": "red=crimson"}, resume=True)
    assert result["weights_sha256"] == trained_farm[1]["weights_sha256"]
    assert Model(farm_copy / "run").predict([farm.square("red")])[0].label == "crimson"
    assert "crimson" in result["per_task"][0]["class_accuracy"]
    for values, message in [
        ({"classes.rename": "red=blue"}, "but not merge, part, drop or restore"),
        ({"classes.drop": "blue"}, "but not merge, part, drop or restore"),
    ]:
        with pytest.raises(UserError, match=message):
            farm.train(farm_copy, values, resume=True)
    with pytest.raises(UserError, match="cannot take back what it has learned"):
        farm.train(
            farm_copy, {"federation.forget": "south"}, DirectGrid.simulating(1), True
        )
    assert (farm_copy / "run/sites/south").exists()
    undone = farm.train(farm_copy, {"classes.rename": None}, resume=True)
    assert undone["classes"] == trained_farm[1]["classes"]


def test_a_new_run_merges_and_drops_classes_of_its_test_images_too(tmp_path):
    farm.first_task(tmp_path / "sites")
    for name in ("red", "blue"):
        farm.add(tmp_path / "test" / name, name, 3, start=50)
    values = {"classes.rename": "blue=red", "classes.drop": [farm.FORMULA]}
    result = farm.train(tmp_path, values | {"data.test": str(tmp_path / "test")})
    assert (result["classes"], result["accuracy"]) == (["red"], 100)
