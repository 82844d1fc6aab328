"""Hugging Face backbones: tiny ones made here, and two real ones from the Hub."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.shards import read_test_shard
from fedrnc.learning import models, training
from fedrnc.learning.backbones import feature_cache, hub, pretrained
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.predict import Model
from fedrnc.protocol import wire
from fedrnc.results.export import export
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings
from tests import farm
from tests.backbones import SMALL, save_vit
from tests.grid import DirectGrid, request_in, run


@pytest.fixture(autouse=True)
def computed(monkeypatch, tmp_path):
    """An empty cache, and how many images have gone into it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    counts, real = [], FeaturePass.__call__

    def counting(compute, images):
        counts.append(len(images))
        return real(compute, images)

    monkeypatch.setattr(FeaturePass, "__call__", counting)
    pretrained._opened.cache_clear()
    return counts


def predictions_match_the_score(out, result):
    test, _ = read_test_shard(out / "data" / "test")
    found = Model(out, device="cpu").predict(map(Image.fromarray, test.images))
    right = np.array([p.label for p in found]) == test.names()
    scored = result["per_task"][-1]["class_accuracy"]
    again = {c: 100 * right[np.array(test.names()) == c].mean() for c in scored}
    return again == pytest.approx(scored)


def test_frozen_features_are_computed_once_and_only_the_head_travels(
    tmp_path, vit, computed
):
    grid = DirectGrid.simulating()
    first = run(tmp_path / "a", {"model.name": vit}, grid)
    for message in (*grid.sent, *grid.received):
        assert {*wire.read_records(message.content).get("weights", ())} <= {
            "head.weight",
            "head.bias",
        }
    assert 6 * 67 < sum(computed) <= 6 * 67 + 359  # the tasks, and the test images

    computed.clear()
    feature_cache._in_memory.cache_clear()
    run(tmp_path / "b", {"model.name": vit, "method": "glfc"})
    assert computed == []
    shutil.rmtree(tmp_path / "cache")
    feature_cache._in_memory.cache_clear()
    again = run(tmp_path / "c", {"model.name": vit, "federation.batch": 1})
    assert again["weights_sha256"] == first["weights_sha256"]


def test_a_feature_depends_on_the_pixels_the_weights_and_the_size_alone(tmp_path, vit):
    images = np.random.default_rng(0).integers(0, 255, (20, 16, 16, 3), np.uint8)

    def features(name, size, rows):
        spec = pretrained.open_backbone(name, size).spec
        architecture = Architecture(model=name, size=16, pretrained=spec, frozen=True)
        return feature_cache.inputs_for(architecture, images[rows], "cpu")

    all_ = features(vit, 16, np.arange(20))
    shutil.rmtree(tmp_path / "cache")
    feature_cache._in_memory.cache_clear()
    assert (features(vit, 16, [19, 3, 19]) == all_[[19, 3, 19]]).all()
    assert features(vit, 16, []).shape == (0, 16)
    assert not np.allclose(features(vit, 24, [3]), all_[3], atol=0.01)
    other = save_vit(tmp_path / "other", seed=1)
    assert not np.allclose(features(other, 16, [3]), all_[3], atol=0.01)


@pytest.mark.parametrize("method", ["fedrnc", "icarl"])
def test_the_model_file_needs_no_other(tmp_path, vit, method):
    folder = shutil.copytree(vit, tmp_path / "copy")
    values = {"model.name": str(folder), "model.size": 24, "method": method}
    result = run(tmp_path / "run", values)
    shutil.rmtree(folder)
    assert predictions_match_the_score(tmp_path / "run", result)


@pytest.mark.parametrize("method", ["fedrnc", "ewc"])
def test_fine_tuning_moves_the_backbone_and_repeats(tmp_path, vit, computed, method):
    values = {"model.name": vit, "model.frozen": False, "method": method}
    first, second = (run(tmp_path / name, values) for name in "ab")
    assert first["weights_sha256"] == second["weights_sha256"]
    assert computed == []
    tuned = Checkpoint.load(tmp_path / "a").records["weights"]
    start = pretrained.open_backbone(vit, 16).state_dict()
    key = "network.embeddings.cls_token"
    assert 0 < np.abs(tuned[f"backbone.{key}"] - start[key].numpy()).mean() < 0.1
    assert predictions_match_the_score(tmp_path / "a", first)


def test_own_photographs_train_on_a_frozen_backbone(tmp_path, vit):
    farm.first_task(tmp_path / "sites")
    assert farm.train(tmp_path, {"model.name": vit})["accuracy"] > 90
    [found] = Model(tmp_path / "run").predict([farm.square("blue", 99)])
    assert found.label == "blue"


def test_a_site_with_other_weights_is_left_out(tmp_path, vit):
    folder = shutil.copytree(vit, tmp_path / "copy")

    def swap(message, answer):
        if request_in(message):
            save_vit(folder, seed=1)
            pretrained._opened.cache_clear()
        return answer()

    with pytest.raises(UserError, match="cannot load the same pretrained model"):
        run(
            tmp_path / "run",
            {"model.name": str(folder)},
            DirectGrid.simulating(intercept=swap),
        )


def test_a_model_of_images_and_text_lends_its_image_half(tmp_path):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(vision_config=SMALL, text_config=text)
    transformers.CLIPModel(config).save_pretrained(tmp_path / "clip")
    transformers.CLIPImageProcessor().save_pretrained(tmp_path / "clip")
    result = run(tmp_path / "run", {"model.name": str(tmp_path / "clip"), "tasks": 1})
    assert predictions_match_the_score(tmp_path / "run", result)


def test_a_model_without_a_pooler_gives_its_first_token_and_takes_no_images(tmp_path):
    network = transformers.ViTMSNModel(transformers.ViTMSNConfig(**SMALL)).eval()
    torch.nn.init.normal_(network.embeddings.cls_token)
    network.save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    backbone = pretrained.open_backbone(str(tmp_path), 32)
    pixels = torch.rand(
        2, 3, 32, 32
    )  # its mean and spread of 1/2 leave these as they are
    first = network(pixels).last_hidden_state[:, 0]
    assert torch.allclose(
        backbone(pixels), 10 * first / first.norm(dim=1, keepdim=True), atol=1e-4
    )

    model = models.Classifier(
        Architecture(model="", size=32, pretrained=backbone.spec), 3
    )
    assert training.logits(model, np.zeros((0, 32, 32, 3), np.uint8)).shape == (0, 3)


def test_pickled_weights_and_folders_without_a_model_are_refused(tmp_path, vit):
    with pytest.raises(UserError, match=r"not a folder with a config\.json"):
        pretrained.open_backbone(str(tmp_path), 16)
    folder = shutil.copytree(vit, tmp_path / "copy")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="with safetensors weights"):
        pretrained.open_backbone(str(folder), 16)


def test_a_folder_is_found_from_the_settings_file(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "run.toml").write_text('model.name = "mine"')
    settings = build_settings(read_values(str(tmp_path / "run.toml")))
    assert settings.model.name == str(tmp_path.resolve() / "mine")


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "width"), [("facebook/dinov2-small", 384), ("timm/resnet18.a1_in1k", 512)]
)
def test_a_model_from_the_hub_learns_predicts_and_exports(tmp_path, name, width):
    try:
        hub.folder_of(name)
    except UserError as error:
        pytest.skip(str(error))
    values = {"model.name": name, "model.size": 42, "method": "replay", "tasks": 1}
    values |= {"noise.rate": 0, "train.rounds": 6, "train.lr": 0.1}
    result = run(tmp_path / "run", values, DirectGrid.simulating(1))
    assert result["accuracy"] > 85
    assert Checkpoint.load(tmp_path / "run").state.pretrained.width == width

    export(tmp_path / "run", tmp_path / "model.onnx")
    images = read_test_shard(tmp_path / "run/data/test")[0].images[:5]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [exported] = session.run(None, {"images": images})
    expected = Model(tmp_path / "run", device="cpu").probabilities(
        map(Image.fromarray, images)
    )
    assert np.allclose(exported, expected, atol=1e-3)
    assert np.ptp(expected, axis=0).max() > 0.01
