"""Our features beside those of each family's own processor and model, all tiny."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from torch.nn.functional import normalize

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones import pretrained
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.settings.architecture import Architecture
from tests.backbones import SMALL

WIDE = SMALL | {"initializer_range": 0.3}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "image_size": 32}
SWIN = {"embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 4}
HIERA = {"embed_dim": 8, "image_size": [32, 32], "depths": [1] * 4}
HIERA |= {"num_heads": [1] * 4, "initializer_range": 0.3}
FAMILIES = {  # a model, its configuration, a processor, and its switches
    "vit": ("ViT", WIDE, "ViT", {}),
    "unnormalised": ("ViT", WIDE, "ViT", {"do_normalize": False}),
    "unscaled": ("ViT", WIDE, "ViT", {"do_rescale": False}),
    "mae": ("ViTMAE", WIDE, "ViT", {}),
    "deit": ("DeiT", WIDE, "DeiT", {}),
    "beit": ("Beit", WIDE, "Beit", {}),
    "dinov2": ("Dinov2", WIDE, "Bit", {}),
    "swiglu": ("Dinov2", WIDE | {"use_swiglu_ffn": True}, "Bit", {}),
    "clip": ("CLIPVision", SMALL, "CLIP", {}),
    "siglip": ("SiglipVision", SMALL, "Siglip", {}),
    "swin": ("Swin", SWIN | {"image_size": 32}, "ViT", {}),
    "hiera": ("Hiera", HIERA, "Bit", {}),
    "resnet": ("ResNet", STAGES, "ConvNext", {}),
    "convnext": ("ConvNext", STAGES | {"num_stages": 2}, "ConvNext", {}),
    "mobilenet": ("MobileNetV2", {"depth_multiplier": 0.1}, "MobileNetV2", {}),
    "mobilevit": ("MobileViT", MOBILE, "MobileViT", {}),
    "efficientnet": ("EfficientNet", EFFICIENT, "EfficientNet", {}),
    "offset": ("EfficientNet", EFFICIENT, "EfficientNet", {"rescale_offset": True}),
}


def saved(folder, model, config, processor, switches):
    torch.manual_seed(0)
    config = getattr(hf, f"{model}Config")(**config)
    network = getattr(hf, f"{model}Model")(config)
    processor = getattr(hf, f"{processor}ImageProcessor")(**switches)
    inputs = processor(
        [*map(Image.fromarray, IMAGES)],
        do_resize=False,
        do_center_crop=False,
        return_tensors="pt",
    )
    for layer in network.modules():  # or an untrained one gives all images one feature
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1
    network(**inputs)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network.eval(), inputs


def ours(folder, **changes):
    spec = pretrained.open_backbone(str(folder), 32).spec.model_copy(update=changes)
    architecture = Architecture(
        model=str(folder), size=32, pretrained=spec, frozen=True
    )
    return FeaturePass.of(architecture, "cpu")(IMAGES)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_features_are_the_librarys_own(tmp_path, family):
    network, inputs = saved(tmp_path, *FAMILIES[family])
    network.config.mask_ratio = 0.0
    output = network(**inputs)
    own = output.get("pooler_output", output.last_hidden_state[:, 0])
    expected = 10 * normalize(own.flatten(1)).numpy()
    assert np.ptp(expected, axis=0).max() > 0.1
    assert ours(tmp_path) == pytest.approx(expected, abs=0.01)
    assert (ours(tmp_path) == ours(tmp_path)).all()


@torch.no_grad()
def test_a_run_of_format_1_keeps_the_stated_mean_and_std(tmp_path):
    network, inputs = saved(tmp_path, *FAMILIES["unnormalised"])
    own = network(2 * inputs["pixel_values"] - 1).pooler_output
    expected = 10 * normalize(own).numpy()
    assert ours(tmp_path, format_1=True) == pytest.approx(expected, abs=0.01)
    assert ours(tmp_path) != pytest.approx(expected, abs=0.01)


def test_a_family_that_takes_patches_is_refused_by_name(tmp_path):
    config = hf.Siglip2VisionConfig(**SMALL)
    hf.Siglip2VisionModel(config).save_pretrained(tmp_path)
    hf.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"siglip2_vision_model family.*one picture"):
        pretrained.open_backbone(str(tmp_path), 32)


def test_a_processor_that_is_not_linear_is_refused(tmp_path, monkeypatch):
    saved(tmp_path, *FAMILIES["vit"])
    real = hf.ViTImageProcessor.__call__
    monkeypatch.setattr(
        hf.ViTImageProcessor,
        "__call__",
        lambda *a, **k: {"pixel_values": real(*a, **k)["pixel_values"] ** 3},
    )
    with pytest.raises(UserError, match=r"vit family.*more than shift and scale"):
        pretrained.open_backbone(str(tmp_path), 32)


def test_a_model_that_draws_at_random_is_refused(tmp_path, monkeypatch):
    saved(tmp_path, "ViT", WIDE | {"hidden_dropout_prob": 0.5}, "ViT", {})
    monkeypatch.setattr(
        torch.nn.Dropout, "forward", lambda _, x: x * torch.rand_like(x)
    )
    with pytest.raises(UserError, match="other features each time"):
        pretrained.open_backbone(str(tmp_path), 32)
