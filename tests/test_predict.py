import csv
import json
from io import StringIO

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from fedrnc import storage
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.learning import models
from fedrnc.model_store.network import ModelHeader
from fedrnc.predict import Model
from fedrnc.results.export import export
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Frame
from tests import farm
from tests.pictures import encoded, gradient, put


def test_predict_prints_a_line_per_image(
    command, trained_farm, tmp_path, capsys, caplog
):
    put(tmp_path / "new/deep/a.JPG", farm.square("blue"))
    put(tmp_path / "new/broken.png", b"")
    put(tmp_path / "=b.png", farm.square("green"))
    assert command(f"predict {trained_farm[0]}/run/model.safetensors new =b.png") == 0
    header, *rows = csv.reader(StringIO(capsys.readouterr().out))
    assert header == ["file", "label", "confidence"]
    assert [row[:2] for row in rows] == [
        ["new/deep/a.JPG", "blue"],
        ["'=b.png", "'" + farm.FORMULA],
    ]
    assert all(0.5 < float(row[2]) <= 1 for row in rows)
    assert "broken.png" in caplog.text
    assert "readable image" in command(f"predict {trained_farm[0]}/run new/broken.png")
    assert "does not exist" in command("predict nowhere new")


def test_a_turned_picture_is_the_same_in_training_and_prediction(
    trained_farm, tmp_path
):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = put(
        tmp_path / "turned.png", encoded(gradient().rotate(90, expand=True), exif=exif)
    )
    cache = ImageCache(
        tmp_path, tmp_path, Frame(16)
    )  # what training and the review read
    digest = cache.scan(["turned.png"])[0]["turned.png"].digest
    cached = Image.fromarray(cache.read([("turned.png", digest)])[0][0])
    with Image.open(turned) as opened:
        rows = Model(trained_farm[0] / "run").probabilities(
            [gradient(), turned, opened, cached]
        )
    assert np.allclose(rows, rows[0], atol=1e-6)


def test_the_api_names_a_bad_file(trained_farm):
    model = Model(trained_farm[0] / "run")
    assert model.predict([]) == []
    with pytest.raises(ValueError, match=r"none\.png"):
        model.predict(["none.png"])
    with pytest.raises(TypeError, match="list"):
        model.predict("one.png")


@pytest.mark.parametrize("name", ["cnn-gn", "resnet18"])
def test_onnxruntime_gives_the_same_probabilities(tmp_path, name):
    rng = np.random.default_rng(0)
    weights = models.grow_head(
        models.initial_weights(Architecture(model=name, size=16), seed=0), 3
    )
    weights["head.weight"] += rng.normal(size=weights["head.weight"].shape) / 4
    card = ModelHeader(model=name, classes=["a", "b", "ç"], size=16)
    storage.save(tmp_path / "model.safetensors", card, weights)
    export(tmp_path, tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    images = rng.integers(0, 255, (5, 16, 16, 3), dtype=np.uint8)
    expected = Model(tmp_path, device="cpu").probabilities(map(Image.fromarray, images))
    for count in (1, 5):
        [got] = session.run(["probabilities"], {"images": images[:count]})
        assert np.allclose(got, expected[:count], atol=1e-5)
    assert np.ptp(expected, axis=0).max() > 1e-3
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        == card.classes
    )
