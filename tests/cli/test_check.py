"""`fedrnc check`: its questions, the description that it writes, and its page."""

import base64
import json
import re
import sys
from io import BytesIO, StringIO

import numpy as np
import pytest
from PIL import Image

from fedrnc.data_prep.readers.images import read_image
from fedrnc.settings.sections import Frame
from tests.pictures import flat, noise, put

LINE = 'images = "{class}/{group}/**"'


@pytest.fixture
def patients(tmp_path):
    for n in range(8):
        put(tmp_path / f"site/{'ab'[n % 2]}/patient{n % 4}/{n}.png", noise(20, 20, n))
    return tmp_path / "site"


def test_without_a_terminal_a_question_fails_and_writes_nothing(
    command, capsys, patients
):
    assert command("check site --write") == 1
    assert f"       {LINE}\n" in capsys.readouterr().out
    assert not (patients / "fedrnc.toml").exists()
    assert command("check site --json") == 1
    report = json.loads(capsys.readouterr().out)
    assert report["question"]["choices"][0]["lines"] == [LINE]


@pytest.mark.parametrize(
    ("typed", "status"), [("9\n1\ny\n", 0), ("1\nn\n", 1), ("0\n", 1)]
)
def test_in_a_terminal_it_asks_and_writes(
    command, monkeypatch, patients, typed, status
):
    monkeypatch.setattr(sys, "stdin", StringIO(typed))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert command("check site") == status
    written = [path.read_text() for path in patients.glob("*.toml")]
    assert written == ([] if status else [f"{LINE}\n"])


def test_writing_keeps_the_description_that_was_there(command, patients):
    put(patients / "fedrnc.toml", mine := f"# mine\n{LINE}".encode())
    put(patients / "a/patient0/0_mask.png", flat(0))
    assert command("check site --write") == 0
    assert (patients / "fedrnc.toml").read_text() == f'{LINE}\nmasks = "*_mask.*"\n'
    assert (patients / ".fedrnc.toml.old").read_bytes() == mine


def test_the_page_shows_what_the_model_sees_and_all_that_is_left_out(command, tmp_path):
    photo = put(tmp_path / "site/<b>fox/a.png", noise(90, 30))
    put(tmp_path / "site/<b>fox/<i>.png", b"")
    put(tmp_path / "site/<b>fox/a_mask.png", flat(0))
    assert "must end in .html" in command(f"check site --html {photo}")
    assert (
        command("check site --html a.html --set data.size=32 --set data.crop=0.5") == 0
    )
    page = (tmp_path / "a.html").read_text()
    assert "&lt;b&gt;fox <small>1 image(s)" in page and "<i>" not in page
    assert "it is a mask" in page and "fox/&lt;i&gt;.png" in page
    shown, _ = re.findall(r'base64,([^"]+)', page)
    pixels = np.asarray(Image.open(BytesIO(base64.b64decode(shown))))
    assert (pixels == read_image(photo, Frame(32, 0.5))).all()


@pytest.mark.parametrize(
    ("setting", "shape"),
    [("seed=0", (70, 560)), ("model.name=microsoft/resnet-18", (224, 224))],
)
def test_a_wide_picture_is_shown_as_its_network_gets_it(
    command, tmp_path, setting, shape
):
    put(tmp_path / "site/fox/a.png", noise(384, 48))
    assert command(f"check site --html a.html --set {setting}") == 0
    [shown] = re.findall(r'base64,([^"]+)', (tmp_path / "a.html").read_text())
    assert Image.open(BytesIO(base64.b64decode(shown))).size == shape[::-1]


def test_a_crop_that_loses_most_of_a_picture_is_named(command, capsys, tmp_path):
    put(tmp_path / "site/fox/a.png", noise(384, 48))
    assert command("check site --set data.crop=0.875") == 0
    assert "fox/a.png: data.crop cuts away 90% of it" in capsys.readouterr().out
