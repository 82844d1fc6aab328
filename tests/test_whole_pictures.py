"""`photos` sees all of a picture: in training, in prediction and in the review."""

import re
import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fedrnc.data_prep.own import survey
from fedrnc.data_prep.readers import dataset
from fedrnc.data_prep.readers.images import read_image, to_pixels
from fedrnc.learning.backbones import feature_pass, pretrained
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.learning.models import scaled
from fedrnc.maths import framing
from fedrnc.predict import Model
from fedrnc.results.export import export
from fedrnc.review import pictures
from fedrnc.review.verdicts import StoredSite
from fedrnc.runs.job import Job
from fedrnc.settings.architecture import FEATURE_LENGTH
from fedrnc.site.folder import own_data
from fedrnc.strategies.interface.site import Site
from tests.backbones import design_of, save_dinov2
from tests.farm import COLOURS
from tests.grid import DirectGrid, serve
from tests.pictures import SHAPES, WHOLE, encoded, gradient, mixed_shapes, noise, put
from tests.programs import result_in

ENDS = ["red", "blue"]


def strip(colour, seed):
    """384 by 48 pixels, whose class shows only in the last 32 on the right."""
    picture = noise(384, 48, seed).point(lambda level: 96 + level // 4)
    picture.paste(COLOURS[colour], (352, 0, 384, 48))
    return picture


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino")
    return save_dinov2(folder, patch_size=14, image_size=70, num_hidden_layers=4)


@pytest.fixture
def train(tmp_path, dino, frozen):
    """Runs two sites of strips, with no preset."""
    for seed in range(40):
        site, colour = ("north", "south")[seed // 20], ENDS[seed % 2]
        put(tmp_path / f"sites/{site}/{colour}/{seed}.png", strip(colour, seed))

    def run(values=None):
        asked = frozen | {"model.name": dino, "data.sites": str(tmp_path / "sites")}
        asked |= {"device": "cpu", "train.rounds": 1} | (values or {})
        job = Job(values=asked, out=tmp_path / "run")
        serve({"job": job.model_dump_json()}, DirectGrid.simulating(2))
        return tmp_path / "run"

    return run


@pytest.mark.parametrize(("crop", "seen"), [("whole", True), (0.875, False)])
def test_a_class_that_shows_only_at_the_edge(train, crop, seen):
    run = train({} if seen else {"data.crop": crop})
    assert result_in(run)["config"]["data"]["crop"] == crop
    found = Model(run).predict(strip(c, s) for s in range(100, 110) for c in ENDS)
    right = np.mean([one.label == c for one, c in zip(found, ENDS * 10, strict=True)])
    assert right == (1 if seen else 0.5)


def test_a_turned_picture_has_its_upright_proportions():
    exif, upright = Image.Exif(), gradient().resize((90, 30))
    exif[0x0112] = 6
    turned = BytesIO(encoded(upright.rotate(90, expand=True), exif=exif))
    found = framing.unpack(read_image(turned, WHOLE)).astype(int)
    assert np.abs(found - framing.unpack(to_pixels(upright, WHOLE))).max() <= 1


@torch.no_grad()
def test_a_feature_is_the_class_token_and_two_blocks_mean_patches(dino):
    architecture, images = design_of(dino), mixed_shapes()
    assert (architecture.pretrained.parts, architecture.pretrained.width) == (3, 3 * 64)
    features = FeaturePass(architecture, architecture.pretrained, "cpu", "float32")(
        images
    )
    backbone = pretrained.checked_backbone(architecture)
    for image, feature in zip(images, features, strict=True):
        pixels = scaled(torch.tensor(framing.unpack(image)[None]))
        assert backbone.prepare(pixels).shape == pixels.shape
        states = backbone.network(backbone.prepare(pixels), output_hidden_states=True)
        tokens = [backbone.network.layernorm(one)[0] for one in states.hidden_states]
        parts = tokens[4][0], tokens[3][1:].mean(0), tokens[2][1:].mean(0)
        wanted = torch.cat([FEATURE_LENGTH * p / p.norm() / 3**0.5 for p in parts])
        assert np.allclose(feature, wanted, atol=1e-4)
        assert np.allclose(backbone(pixels)[0], wanted, atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("batch", [1, 4])  # a GPU's batches are filled up
def test_a_feature_owes_nothing_to_other_images(dino, monkeypatch, precision, batch):
    architecture, images = (
        design_of(dino, **{"model.precision": precision}),
        mixed_shapes(),
    )
    monkeypatch.setattr(FeaturePass, "batch", batch)
    features = (way := FeaturePass.of(architecture, "cpu"))(images)
    assert np.array_equal(features, np.concatenate([way(one[None]) for one in images]))
    exact = FeaturePass(architecture, architecture.pretrained, "cpu", "float32")(images)
    assert (features * exact).sum(1).min() / FEATURE_LENGTH**2 > 0.99


def test_each_way_to_make_features_has_its_own_cache(dino, vit):
    ways = [{}, {"data.crop": 0}, {"model.patch-means": False}]
    ways += [ways[1] | ways[2], {"data.size": 112, "model.size": 224}]
    names = {FeaturePass.of(design_of(dino, **way), "cpu").name for way in ways}
    assert len(names) == len(ways)
    assert design_of(vit).pretrained == pretrained.open_backbone(vit, 224).spec


def test_int8_is_still_chosen_for_the_small_dinov2(dino, monkeypatch):
    monkeypatch.setattr(feature_pass, "_cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr(feature_pass, "INT8_WIDTH", 64)
    plain = design_of(dino, **{"model.patch-means": False})
    chosen = feature_pass.precision_on(design_of(dino), "cpu")
    assert chosen == feature_pass.precision_on(plain, "cpu")


SMALL = {"data.size": 32, "method": "replay", "train.epochs": 8, "train.flip": False}


@pytest.mark.parametrize(
    "values",
    [
        {},
        pytest.param({"data.size": 64, "model.size": 98}, marks=pytest.mark.repeats),
        {"data.size": 32, "model.name": "vit"},
        SMALL | {"model.name": "cnn", "data.crop": "whole"},
        SMALL
        | {"model.frozen": False, "data.crop": "whole", "model.patch-means": True},
        pytest.param({"data.crop": 0.875, "data.size": 98}, marks=pytest.mark.repeats),
    ],
    ids=["photos", "enlarged", "vit", "cnn", "tuned", "cropped"],
)
def test_the_documented_onnx_agrees_with_predict(train, vit, monkeypatch, values):
    run = train({k: vit if v == "vit" else v for k, v in values.items()})
    monkeypatch.chdir(run)
    export(run, Path("model.onnx"))
    page = (Path(__file__).parents[1] / "docs/predict.md").read_text()
    [example] = [
        c for c in re.findall(r"```python\n(.*?)```", page, re.S) if "onnx" in c
    ]
    each = [noise(*shape, seed) for seed, shape in enumerate(SHAPES)]
    each += [strip(colour, 100) for colour in ENDS]
    expected = Model(run, device="cpu").probabilities(each)
    for picture, row in zip(each, expected, strict=True):
        picture.save("a.jpg", "PNG")
        exec(example, found := {})
        assert np.allclose(found["probabilities"][0], row, atol=1e-4)
    assert np.ptp(expected, axis=0).max() > 1e-3


def test_a_method_that_reads_pixels_gets_the_picture_on_grey(train, monkeypatch):
    seen, inputs = [], Site.inputs

    def spy(site, rows):
        seen.extend(taken := inputs(site, rows))
        assert np.array_equal(site.images(rows), taken)
        return taken

    monkeypatch.setattr(Site, "inputs", spy)
    train(SMALL | {"model.name": "cnn", "data.crop": "whole"})
    squares = np.stack(seen).astype(int)
    assert (squares[:, :14] == 128).all()
    assert (squares[:, 18:] == 128).all()
    assert (np.ptp(squares[:, 14:18, -1], axis=2) > 120).all()


@pytest.mark.parametrize("method", ["fedrnc-sums", "replay"])
def test_the_review_shows_the_picture_of_a_file_that_is_gone(train, tmp_path, method):
    site = StoredSite(train({"method": method}) / "sites/north")
    shutil.rmtree(tmp_path / "sites")
    for row, sample in enumerate(site.samples):
        picture = Image.open(BytesIO(pictures.jpeg(site, row, 600)))
        assert picture.size == (560, 70)
        assert np.allclose(picture.getpixel((550, 35)), COLOURS[sample.given], atol=9)


def test_a_task_may_have_more_pixels_than_memory_holds(train, monkeypatch, command):
    whole = result_in(run := train())["weights_sha256"]
    shutil.rmtree(run)
    for module in (dataset, survey):
        monkeypatch.setattr(module, "MAX_BYTES", 8 * 224 * 224 * 3)
    monkeypatch.setattr(own_data, "CHUNK", 8)
    assert result_in(train())["weights_sha256"] == whole
    assert command("check sites") == 0
    replay = "check sites --set method=replay --set data.size=224"
    assert command(replay) == 0
    assert command(f"{replay} --set model.name=cnn") == 1
