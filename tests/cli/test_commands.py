"""The commands and the function that are used from day to day."""

import csv
import json
import shutil
import time
from io import StringIO

import numpy as np
import onnxruntime
import pytest

import fedrnc
from fedrnc.data_prep.own.survey import survey
from fedrnc.launch import display, flower
from fedrnc.launch.stream import Stream
from fedrnc.predict import Model
from fedrnc.protocol import events, progress
from fedrnc.review.verdicts import Status
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings
from tests import farm
from tests.grid import TINY, simulate_directly
from tests.pictures import gradient, put


def test_version(command, capsys):
    assert command("--version") == 0
    assert capsys.readouterr().out == f"fedrnc {fedrnc.__version__}\n"


def test_run_from_python(tmp_path, monkeypatch, unbroken):
    monkeypatch.setattr(flower, "simulate", simulate_directly)
    result = fedrnc.run(settings=TINY, out=tmp_path)
    assert isinstance(result, fedrnc.RunResult)
    assert result.weights_sha256 == unbroken[1]["weights_sha256"]
    assert result.interval[0] < result.accuracy < result.interval[1]
    assert result.model().classes == result.classes
    assert fedrnc.run(out=tmp_path, resume=True).accuracy == result.accuracy
    with pytest.raises(fedrnc.UserError, match="did you mean seed"):
        fedrnc.run("demo", {"sede": 1})
    with pytest.raises(fedrnc.UserError, match="this is a benchmark"):
        fedrnc.run("demo", {"classes": {"rename": {"1": "one"}}}, tmp_path / "b")


@pytest.mark.parametrize(
    "text",
    [
        'classes.rename = " Red Fox = fox , 7=seven,"',
        'classes.rename = ["Red Fox=fox", "7=seven"]',
        '[classes.rename]\n"Red Fox" = "fox"\n7 = "seven"',
    ],
)
def test_a_renaming_reads_alike_in_every_form(tmp_path, text):
    file = put(tmp_path / "a.toml", text.encode())
    rules = build_settings(read_values(str(file))).classes
    assert rules.rename == [("Red Fox", "fox"), ("7", "seven")]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("a", "'a' is not OLD=NEW"),
        ("a=", "'a=' is not OLD=NEW"),
        ("a=b;c=d", "separate several pairs by commas"),
        ("a=b,A=c", "'A' gets two names"),
        ("a=b,b=c", "as in a=c"),
    ],
)
def test_an_unclear_renaming_is_refused(command, rule, message):
    assert message in command(f"run photos --set classes.rename={rule}")


def checked(command, capsys, line):
    status = command(f"check {line} --json")
    return status, json.loads(capsys.readouterr().out)


def test_check_names_duplicates_and_test_images_in_training(command, capsys, tmp_path):
    farm.add(tmp_path / "site/red", "red", 3)
    farm.add(tmp_path / "site/blue", "blue", 2)
    shutil.copy(tmp_path / "site/blue/blue-0.png", tmp_path / "site/blue/copy.png")
    put(tmp_path / "site/blue/a.png", gradient())
    put(tmp_path / "site/red/b.jpg", gradient().resize((60, 80)))
    farm.add(tmp_path / "test/red", "red", 2, start=2)
    status, report = checked(command, capsys, "site --set data.test=test")
    assert (status, report["tasks"]) == (0, {"1": {"blue": 4, "red": 4}})
    assert report["warnings"] == [
        "near-duplicates have conflicting labels: blue/a.png (blue), red/b.jpg (red)",
        "2 files are in 1 set(s) of exact copies, such as blue/blue-0.png, "
        "blue/copy.png",
        "the test image red/red-2.png: it is also in training, as 'red/red-2.png'",
    ]


@pytest.mark.parametrize(
    ("top", "task"), [("all", "1/"), ("sites", ""), ("x --sites", "")]
)
def test_check_lines_up_the_classes_of_all_sites(command, capsys, tmp_path, top, task):
    root = tmp_path / top.split()[0]
    farm.add(root / f"a/{task}Banana", "red", 2)
    farm.add(root / f"a/{task}kiwi", "green", 2)
    farm.add(root / f"b/{task}banana_fruit", "red", 3, start=5)
    farm.add(root / f"b/{task}Kiwi", "green", 1, start=5)
    status, report = checked(command, capsys, top)
    assert (status, report["classes"]["kiwi"]) == (0, {"a": 2, "b": 1})
    [warning] = report["warnings"]
    assert warning.endswith("--set classes.rename=banana_fruit=Banana")
    put(root / f"c/{task}kiwi/a.png", b"")
    assert command(f"check {top}") == 1
    assert "Error: c: " in capsys.readouterr().out


def test_a_run_counts_test_images_that_it_trained_on(trained_farm):
    """Both of the farm's sites have the same red squares."""
    assert any("near-duplicate among" in w for w in trained_farm[1]["warnings"])
    assert "can be far lower" in (trained_farm[0] / "run/report.html").read_text()


def test_labels_come_out_as_a_table_that_a_site_can_read(command, farm_copy):
    state, root = farm_copy / "run/sites/north", farm_copy / "sites/north"
    farm.decide(farm_copy, state, ["1/red/red-0.png,,007", "1/red/red-1.png,exclude,"])
    assert "inside the site's" in command(f"labels {state} --out {root}/labels.csv")
    assert command(f"labels {state} --out labels.csv") == 0
    with (farm_copy / "labels.csv").open(encoding="utf-8-sig") as file:
        rows = {row[0]: row[1:] for row in csv.reader(file)}
    assert rows["file"] == ["given", "label", "source", "suggested", "status"]
    assert rows[farm.PLANTED[0]] == ["red", "red", "given", "blue", "suspect"]
    assert [rows[f"1/red/red-{i}.png"] for i in range(3)] == [
        ["red", "007", "person", "", "decided"],
        ["red", "", "person", "", "excluded"],
        ["red", "red", "given", "", "ok"],
    ]
    shutil.copy(farm_copy / "labels.csv", root)
    labels = survey(root, build_settings({}), None).labels
    assert (len(labels), {*labels.values()}) == (
        51,
        {"red", "007", farm.FORMULA},
    )


@pytest.fixture
def photos(tmp_path, frozen):
    farm.first_task(tmp_path / "sites")
    farm.train(tmp_path, frozen | {"method": "fedrnc-sums", "data.crop": 0.75})
    return tmp_path


def test_ok_means_that_the_model_agrees(photos):
    verdicts = farm.verdicts(photos / "run/sites/north")
    files = [photos / "sites/north" / file for file in verdicts]
    predictions = Model(photos / "run").predict(files)
    agrees = [
        v.given == p.label for v, p in zip(verdicts.values(), predictions, strict=True)
    ]
    assert [v.status == Status.OK for v in verdicts.values()] == agrees
    assert agrees.count(False) == 4


def test_predict_ranks_classes_and_tells_an_unknown_one(photos, command, capsys):
    put(photos / "new/blue.png", farm.square("blue", 99))
    put(photos / "new/other.png", gradient())
    assert command("predict run new --top 9 --unknown") == 0
    header, blue, other = csv.reader(StringIO(capsys.readouterr().out))
    assert header[:5] == ["file", "label", "confidence", "label_2", "confidence_2"]
    assert (len(header), blue[1], other[1]) == (7, "blue", "")
    assert sum(map(float, blue[2::2])) == pytest.approx(1, abs=1e-3)
    assert float(other[2]) < 0.4 < 0.9 < float(blue[2])
    model = Model(photos / "run")
    assert model.predict([photos / "new/blue.png"])[0].confidence == pytest.approx(
        float(blue[2]), abs=1e-4
    )
    assert model.predict([gradient()])[0].label


def test_the_manuals_onnx_example_gives_the_same_answer(photos, command, capsys):
    from tests.programs import ROOT

    assert command("export run --out model.onnx") == 0
    put(photos / "a.jpg", farm.square("blue", 99).resize((90, 50)))
    example = (
        (ROOT / "docs/predict.md").read_text().split("```python")[2].split("```")[0]
    )
    exec(example, found := {})
    model = Model(photos / "run")
    assert np.allclose(
        found["probabilities"], model.probabilities(["a.jpg"]), atol=1e-4
    )
    session = onnxruntime.InferenceSession("model.onnx")
    [strangeness] = session.run(["strangeness"], {"images": found["pixels"][None]})
    assert strangeness == pytest.approx(model.strangeness(["a.jpg"]), rel=1e-2)


def test_without_a_terminal_a_long_step_prints_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(display, "SILENCE", 0.05)
    monkeypatch.setattr(progress, "SECONDS", 0)
    with display.Display():
        for _ in progress.counted(range(2), 2, "reading north"):
            time.sleep(0.4)
    text = capsys.readouterr().err
    assert "s] reading north: 0%" in text and "s] reading north: 50%" in text

    with events.listening(progress.forward):
        list(progress.counted([1], 1, "computing features"))
    told, printed = [], capsys.readouterr().out.splitlines(keepends=True)
    lines = [f"(ClientAppActor pid=7) {line}" for line in printed]
    Stream(StringIO(), told.append).follow(lines)
    assert [*map(str, told)] == [
        "a site is computing features: 0%",
        "a site is computing features: done",
    ]
