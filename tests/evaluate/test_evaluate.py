"""`fedrnc evaluate` on folders as users have them, at a site and at the server."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.evaluate import evaluate
from fedrnc.predict import Model
from fedrnc.review.verdicts import Status, StoredSite
from tests import farm
from tests.pictures import put
from tests.provisioned import Provisioned

RULES = {"classes.rename": "navy=blue", "classes.drop": "misc"}


def fill(folder, colour, count=6, start=100):
    farm.add(folder, colour, count, start, farm.patchwork)


def table(path, header, lines):
    put(path, "\n".join([header, *lines]).encode())


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """North names its patients, and south calls blue navy."""
    folder, lines = tmp_path_factory.mktemp("zoo"), []
    for colour in ("red", "green"):
        fill(folder / "sites/north/images", colour, 16, 0)
        lines += [
            f"images/{colour}-{i}.png,{colour},{colour[0]}{i // 2}" for i in range(16)
        ]
    table(folder / "sites/north/labels.csv", "file,label,patient", lines)
    for name, colour in (("navy", "blue"), ("red", "red"), ("misc", "grey")):
        fill(folder / "sites/south" / name, colour, 16, 20)
    values = {"method": "fedavg", "train.rounds": 10, "data.hold-out": 0.2}
    farm.train(folder, values | RULES)
    return folder


@pytest.fixture
def test(tmp_path):
    for colour in ("red", "green", "blue"):
        fill(tmp_path / "test" / colour, colour)
    return tmp_path / "test"


def samples(site, held_out):
    return [s for s in StoredSite(site).samples if s.held_out == held_out]


def test_it_answers_as_predict_does_and_changes_no_file(zoo, test):
    def stamps():
        paths = (*zoo.rglob("*"), *test.rglob("*"))
        paths = [
            path for path in paths if path.suffix != ".sqlite"
        ]  # opening touches it
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}

    before, found = stamps(), evaluate(zoo / "run", test)
    assert stamps() == before
    model, files = Model(zoo / "run"), [test / file for file in found.scored.files]
    np.testing.assert_allclose(
        found.scored.probabilities, model.probabilities(files), atol=1e-5
    )
    assert found.scored.answers == [one.label for one in model.predict(files)]
    assert found.images == 18 and found.balanced_accuracy.value == 1
    assert not (found.trained_on or found.suspects or found.decisions)


def test_classes_follow_the_run_and_those_that_one_side_lacks_are_named(
    zoo, test, tmp_path
):
    (test / "blue").rename(test / "Navy")
    (test / "green").rename(test / "gren")
    fill(test / "misc", "grey", 2)
    fill(test / "unlabelled", "red", 3, 200)
    found = evaluate(zoo / "run", test)
    assert (found.classes["blue"].images, found.unknown.classes) == (6, ["gren"])
    green = found.classes["green"]
    assert green.sensitivity is green.auc is green.threshold is None
    assert (green.precision.value, green.specificity.value) == (0, 12 / 18)
    assert found.accuracy.value == 1 and "did you mean green" in str(found.warnings)
    assert sorted(found.left_out.values()) == [
        *["it has no label"] * 3,
        *["the run drops its class"] * 2,
    ]
    alone = shutil.copy(zoo / "run/model.safetensors", tmp_path)
    found = evaluate(alone, test, settings={"classes.rename": {"gren": "green"}})
    assert [found.classes[name].images for name in ("blue", "green")] == [6, 6]
    assert "run is not at hand" in found.cannot_tell[0]


LAYOUTS = {
    "folders": {"train/{c}/{n}": None, "test/{c}/{n}": None},
    "column": {"images/a{n}": "labels.csv", "images/b{n}": "labels.csv"},
    "tables": {"train/{n}": "train.csv", "test/{n}": "test.csv"},
    "lone": {"images/{n}": "test.csv"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_with_a_part_for_testing_gives_that_part(zoo, tmp_path, layout):
    tables, parts = {}, LAYOUTS[layout]
    for part, (pattern, name) in enumerate(parts.items(), 2 - len(parts)):
        for i, colour in enumerate(["red", "blue"] * 4):
            colour = colour if part or i > 1 else "green"
            file = pattern.format(c=colour, n=f"{i}.png")
            put(tmp_path / file, farm.patchwork(colour, 100 + 10 * part + i))
            split = f",{['train', 'test'][part]}" * (layout == "column")
            tables.setdefault(name, []).append(f"{Path(file).name},{colour}{split}")
    for name in filter(None, tables):
        table(
            tmp_path / name,
            "file,label" + ",split" * (layout == "column"),
            tables[name],
        )
    found = evaluate(zoo / "run", tmp_path)
    assert sorted(found.scored.labels) == ["blue"] * 4 + ["red"] * 4
    assert found.accuracy.value == 1 and not found.left_out


def test_what_was_trained_on_is_named_and_left_out(zoo, tmp_path):
    north, root = zoo / "run/sites/north", tmp_path / "t"
    first, second, *_, third = samples(north, held_out=False)
    spared = samples(zoo / "run/sites/south", held_out=True)[0]
    put(root / "exact.bmp", Image.open(zoo / "sites/north" / first.file))
    pixels = np.array(Image.open(zoo / "sites/north" / second.file))
    put(root / "near.png", Image.fromarray(pixels + 1))
    shutil.copy(zoo / "sites/south" / spared.file, root / "held-out.png")
    fill(root, "red", 4)
    patient = f"{third.given[0]}{int(Path(third.file).stem.split('-')[1]) // 2}"
    owners = {
        "exact.bmp": "x",
        "near.png": "y",
        "held-out.png": "z",
        "red-100.png": "x",
    }
    owners |= {"red-101.png": patient.upper(), "red-102.png": "w", "red-103.png": "w"}
    table(
        root / "labels.csv",
        "file,label,patient_id",
        [f"{f},red,{o}" for f, o in owners.items()],
    )
    expected = {
        "exact.bmp": "exact copy",
        "near.png": "near copy",
        "red-100.png": "same group",
        "red-101.png": "same group",
    }
    found = evaluate(north, root)
    assert {one.file: one.kind for one in found.trained_on} == expected
    assert found.trained_on[0].like == first.file and {*found.left_out} == {*expected}
    assert (found.images, found.groups) == (3, 2)
    assert found.cannot_tell == [
        "whether these images were trained on at other sites than north"
    ]
    found = evaluate(zoo / "run/model.safetensors", root, with_trained=True)
    assert (found.images, len(found.trained_on)) == (7, 4)
    assert "the data of south names no groups" in found.cannot_tell[0]


def test_a_cleared_cache_hides_no_near_copy(zoo, tmp_path):
    site = shutil.copytree(zoo / "run/sites/south", tmp_path / "south")
    (site / "images-2.sqlite").unlink()
    sample = next(s for s in samples(site, held_out=False) if s.given == "red")
    pixels = np.array(Image.open(zoo / "sites/south" / sample.file))
    put(tmp_path / "t/red/a.png", Image.fromarray(pixels + 1))
    assert [one.kind for one in evaluate(site, tmp_path / "t").trained_on] == [
        "near copy"
    ]


def test_a_deployed_site_can_tell_and_its_server_cannot(
    tmp_path, monkeypatch, command, capsys
):
    Provisioned(tmp_path, monkeypatch).run(
        {"privacy.secure-sum": True, "data.hold-out": 0}
    )
    assert command("evaluate state/north sites/north") == 1
    assert "16 image(s) were trained on" in capsys.readouterr().out
    assert command("evaluate run sites/north") == 0
    printed = capsys.readouterr().out
    assert (
        "the server knows no site's images" in printed and "No image was" not in printed
    )


def test_a_wrong_label_is_named_reviewed_and_then_counts(zoo, test, command, capsys):
    farm.move(test, "red/red-100.png", "blue/red-100.png")
    found = evaluate(zoo / "run", test)
    [suspect] = found.suspects
    assert (suspect.file, suspect.suggested) == ("blue/red-100.png", "red")
    verdict = StoredSite(found.review).verdicts()[0]
    assert (verdict.file, verdict.status) == (suspect.file, Status.SUSPECT)
    assert command(f"review {found.review} --out page") == 0
    page = Path("page/review.html").read_text()
    assert "blue/red-100.png" in page and "These are test labels" in page
    assert command(f"status {found.review}") == 0
    assert "resume" not in capsys.readouterr().out
    lines = ["blue/red-100.png,accept", "green/green-100.png,exclude"]
    table(Path("d.csv"), "file,decision", lines)
    assert command(f"decide {found.review} d.csv") == 0
    assert "for the next evaluation" in capsys.readouterr().out

    farm.move(test, "blue/red-100.png", "blue/moved.png")
    after = evaluate(zoo / "run/sites/south", test)  # whatever the model
    assert (after.images, after.balanced_accuracy.value, after.suspects) == (17, 1, [])
    assert after.decisions.model_dump() == {
        **{"count": 2, "on_errors": 1, "changed": 1, "excluded": 1},
        "before": found.balanced_accuracy.model_dump(),
    }
    assert command(f"evaluate {zoo}/run test") == 0
    assert "can only raise its figures" in " ".join(capsys.readouterr().out.split())


def test_a_sites_own_decisions_count(zoo, tmp_path):
    site = shutil.copytree(zoo / "run/sites/south", tmp_path / "south")
    sample = next(s for s in samples(site, held_out=True) if s.given == "red")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
        farm.decide(tmp_path, site, [f"{sample.file},retype,green"])
    scored = evaluate(site, zoo / "sites/south").scored
    assert scored.labels[scored.files.index(sample.file)] == "green"


def test_predict_reaches_the_sensitivity_at_the_threshold(zoo, test, command, capsys):
    for i in range(3):
        farm.move(test, f"red/red-10{i}.png", f"blue/red-10{i}.png")
    assert command(f"evaluate {zoo}/run test --json --sensitivity 0.75") == 0
    threshold = json.loads(capsys.readouterr().out)["classes"]["blue"]["threshold"]
    assert threshold["sensitivity"]["value"] == 7 / 9
    option = f"--threshold BLUE={threshold['value']}"
    assert command(f"predict {zoo}/run test/blue {option} --top 2") == 0
    rows = [*csv.DictReader(capsys.readouterr().out.splitlines())]
    assert sum(row["label"] == "blue" for row in rows) == 7
    assert all(row["label"] != row["label_2"] for row in rows)
    limits, files = {"blue": threshold["value"]}, [row["file"] for row in rows]
    found = Model(zoo / "run").predict(files, thresholds=limits)
    assert [one.label for one in found] == [row["label"] for row in rows]
    assert (
        evaluate(zoo / "run", test, thresholds=limits).classes["blue"].sensitivity.value
        == 7 / 9
    )


@pytest.mark.parametrize(
    ("archive", "run"), [("format-1", "farm/run"), ("format-2", "photos")]
)
def test_a_stored_run_of_an_earlier_release_is_evaluated(tmp_path, archive, run):
    shutil.unpack_archive(
        Path(__file__).parents[1] / f"released/{archive}.zip", tmp_path
    )
    sites = (tmp_path / run).with_name("sites")
    found = evaluate(tmp_path / run, sites / "south", with_trained=True)
    assert found.images and found.accuracy
    # The first release kept no digests, and this copy is not where its images were.
    assert found.trained_on or "that are gone" in str(found.cannot_tell)


def test_unknown_is_a_column_and_a_miss(zoo, test, monkeypatch):
    monkeypatch.setattr("fedrnc.evaluate.sitting.UNKNOWN", -1)
    assert evaluate(zoo / "run", test).unknown.known.value == 1
    found = evaluate(zoo / "run", test, unknown=True)
    assert found.confusion.answers[-1] == "" and found.accuracy.value == 0
    assert [row[-1] for row in found.confusion.counts] == [6, 6, 6]


def test_a_question_is_asked_and_no_answer_is_written(zoo, test):
    fill(test / "unsorted", "red", 6, 300)
    with pytest.raises(UserError, match=r"Is 'unsorted' a class.*fedrnc check"):
        evaluate(zoo / "run", test)
    assert evaluate(zoo / "run", test, ask=lambda *_: 0).images == 18
    assert not (test / "fedrnc.toml").exists()


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        ("nowhere", "is not a folder"),
        ("other", "has none of the model's classes"),
        ("test --sensitivity 95", "write 95% as 0.95"),
        ("test --threshold red", "is not like wolf=0.25"),
        ("test --threshold red=nan", "from 0 to 1"),
        ("test --threshold reed=0.1", "did you mean red"),
        ("test --threshold red=0.1 --threshold RED=0.2", "twice"),
        ("test --set data.size=64", "takes only"),
        ("test --state test/inside", "lies inside"),
        ("test --state {zoo}/run/sites/north", "is in use"),
        ("test --state other", "is in use"),
    ],
)
def test_bad_input_gets_a_clear_error(zoo, test, command, rest, error):
    fill(Path("other/fox"), "red", 2)
    assert error in command(f"evaluate {zoo}/run {rest.format(zoo=zoo)}")
