"""A model's config cannot make a library open files beyond the model's own."""

import json
import shutil

import pytest
import torch
import transformers

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones import pretrained
from fedrnc.learning.backbones.configs import check_config


def test_a_timm_model_opens_no_file_that_its_config_names(tmp_path, monkeypatch):
    opened, folder = [], tmp_path / "model"
    inputs = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = transformers.TimmWrapperConfig(
        architecture="test_resnet", model_args={"drop_rate": 0}, pretrained_cfg=inputs
    )
    transformers.TimmWrapperModel(config).save_pretrained(folder)
    spec = pretrained.open_backbone(str(folder), 32).spec

    (outside := tmp_path / "outside.pt").touch()
    monkeypatch.setattr(torch, "load", lambda file, **_: opened.append(file))
    config = json.loads((folder / "config.json").read_text())
    config["model_args"] = {"checkpoint_path": str(outside)}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="checkpoint_path"):
        pretrained.open_backbone(str(folder), 48)
    with pytest.raises(UserError, match="checkpoint_path"):  # as in a model's file
        pretrained.blank_backbone(
            spec.model_copy(update={"config": json.dumps(config)})
        )
    assert opened == []


@pytest.mark.parametrize(
    "config",
    [
        {"vision_config": {"model_args": {"checkpoint_path": "x"}}},
        {"model_args": {"pretrained": True}},
        {"model_args": {"pretrained_cfg_overlay": {"file": "x"}}},
        {"model_args": {"anything": ["../x"]}},
        {"architecture": "local-dir:x"},
        {"backbone": "some/model"},
        {"_attn_implementation": {"vision_config": "some/kernel"}},
        {"transformers_weights": "other.safetensors"},
    ],
)
def test_other_ways_out_are_refused(config):
    with pytest.raises(UserError, match="outside the model's own"):
        check_config(config)


def test_an_index_may_name_only_the_models_own_weights(tmp_path, vit):
    folder = shutil.copytree(vit, tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "model.safetensors")
    index = {"metadata": {}, "weight_map": {"any": "../model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(UserError, match="names other files"):
        pretrained.open_backbone(str(folder), 32)
