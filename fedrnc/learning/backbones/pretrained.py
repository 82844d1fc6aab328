"""Hugging Face image models as backbones. Their slow imports come late."""

import importlib
import inspect
import json
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones import dinov2, hub
from fedrnc.learning.backbones.configs import check_config
from fedrnc.learning.backbones.preprocessing import Preprocessor, joined, measured
from fedrnc.settings.architecture import Architecture, Pretrained
from fedrnc.settings.sections import Model, Settings

UNUSED = ("_name_or_path", "id2label", "label2id", "label_names", "label_descriptions")
_OPENING = Lock()  # a sweep's runs share a process


class Backbone(nn.Module):
    """A pretrained network, from pixels between -1 and 1 to features."""

    def __init__(self, network: nn.Module, spec: Pretrained) -> None:
        super().__init__()
        self.network, self.spec, self.prepare = network, spec, Preprocessor(spec)
        stretch = "interpolate_pos_encoding"  # to other sizes than it was trained at
        takes = inspect.signature(network.forward).parameters
        self.options = {stretch: True} if stretch in takes else {}
        if spec.patch_means:
            self.options["output_hidden_states"] = True
        self.averaged = dinov2.averaged_blocks(spec)
        config = json.loads(spec.config)
        # ViT-MAE shuffles its patches even if it hides none, unless it is given noise.
        unmasked = config["model_type"] == "vit_mae" and config["mask_ratio"] == 0
        self.patches = (spec.size // config["patch_size"]) ** 2 if unmasked else 0

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn (batch, 3, height, width) into (batch, features)."""
        inputs = {"pixel_values": self.prepare(pixels)}
        if self.patches:
            in_order = torch.arange(self.patches, device=pixels.device)
            inputs["noise"] = in_order.expand(pixels.shape[0], -1)
        output = self.network(**inputs, **self.options)
        found = output.get("pooler_output") if self.spec.pooled else None
        if found is None:
            last = output.last_hidden_state  # tokens, or a map
            found = last[:, 0] if last.ndim == 3 else last.mean(dim=(2, 3))
        parts = [found.flatten(1)]
        for block in self.averaged:
            norm = self.network.get_submodule("layernorm")
            parts.append(norm(output.hidden_states[block][:, 1:]).mean(dim=1))
        return joined([part.float() for part in parts])


def blank_backbone(spec: Pretrained) -> Backbone:
    """Build a backbone without its trained weights, which needs no download."""
    try:
        check_config(json.loads(spec.config))
    except UserError as error:
        raise UserError(f"the model's backbone is refused: {error}") from error
    library = _transformers()
    config = library.AutoConfig.for_model(**json.loads(spec.config))
    network = library.AutoModel.from_config(config, trust_remote_code=False)
    return Backbone(network, spec)


def open_backbone(name: str, size: int, revision: str | None = None) -> Backbone:
    """Open a model by its name on the Hub, or by its folder.

    The copy is shared, and must not be changed.
    """
    with _OPENING:
        return _opened(name, hub.folder_of(name, revision), size, False)


def describe_backbone(settings: Settings) -> Pretrained:
    """Open the pretrained model, downloading it if need be, and describe it."""
    model, data = settings.model, settings.data
    plain = open_backbone(model.name, model.size or data.size, model.revision).spec
    whole = model.fixed and data.crop == "whole"  # training takes batches of one shape
    return adaptable(
        _used(plain, model.patch_means, data.size if whole else None), model
    )


def adaptable(spec: Pretrained, model: Model) -> Pretrained:
    """Have the frozen pass also give the tokens before any blocks to be adapted."""
    if not model.adapt:
        return spec
    if not dinov2.is_plain(spec):
        raise UserError(
            f"model.name: {model.name} cannot be adapted; use a DINOv2 up to its large "
            "size, or the preset photos"
        )
    config = json.loads(spec.config)
    if model.adapt >= (depth := config["num_hidden_layers"]):
        raise UserError(f"model.adapt: it must be below the model's {depth} blocks")
    grid = max(min(model.grid, spec.size // config["patch_size"]), 1)
    return spec.model_copy(update={"trunk": depth - model.adapt, "grid": grid})


def checked_backbone(architecture: Architecture) -> Backbone:
    """This machine's copy of the backbone, if it is the one that the run began with."""
    spec = architecture.pretrained
    assert spec
    with _OPENING:
        folder = hub.checked_folder(architecture)
        plain = _opened(architecture.model, folder, spec.size, spec.format_1)
    used = _used(
        plain.spec, spec.patch_means, architecture.size if spec.framed else None
    )
    return Backbone(plain.network, used).eval()


def _used(plain: Pretrained, patch_means: bool, framed: int | None) -> Pretrained:
    """Return a backbone's spec with the patch means and framing that a run uses.

    Other families than DINOv2 take squares, and give their usual feature.
    """
    config = json.loads(plain.config)
    if config["model_type"] != "dinov2" or not isinstance(config["patch_size"], int):
        return plain
    spec = plain.model_copy(update={"patch_means": patch_means, "framed": framed})
    return spec.model_copy(update={"width": plain.width * spec.parts})


@lru_cache(maxsize=1)
def _opened(name: str, folder: Path, size: int, format_1: bool) -> Backbone:
    hub.require_extra()
    family = "an unknown"
    try:
        config = json.loads((folder / "config.json").read_bytes())
        family = f"the {config['model_type']}" if "model_type" in config else family
        check_config(config)
        hub.weight_files(folder)
        network, pooled = _network(folder)
        processor = _transformers().AutoImageProcessor.from_pretrained(
            folder, trust_remote_code=False
        )
        return (_as_in_format_1 if format_1 else _as_measured)(
            network,
            processor,
            size=size,
            pooled=pooled,
            digest=hub.digest_of(folder, size),
            revision=hub.revision_of(name, folder),
        )
    except Exception as error:  # the library has many ways to refuse a model
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"model.name: {name}, of {family} family, does not work as an image model "
            f"with safetensors weights at {size} pixels ({reason}); try another, or "
            "set model.size"
        ) from error


def _network(folder: Path) -> tuple[Any, bool]:
    """Load the model's half for images, and tell whether any pooler was trained."""
    network, report = _transformers().AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        output_loading_info=True,
    )
    # A classifier's checkpoint may lack the pooler, which is then left unused.
    for key in sorted(report["missing_keys"]):
        if "pooler" not in key:
            raise ValueError(f"its weights lack {key}")
        network.state_dict()[key].zero_()
    return getattr(network, "vision_model", network), not report["missing_keys"]


def _as_measured(network: Any, processor: Any, **known: Any) -> Backbone:
    """Build a backbone that preprocesses as the processor does.

    It is refused unless it gives the same features every time, as a cache needs.
    """
    if network.config.model_type == "vit_mae":
        network.config.mask_ratio = 0.0
    backbone, feature = _tried(network, **known, **measured(processor))
    if not torch.allclose(feature, _feature_of_ramp(backbone), atol=1e-4):
        raise ValueError("it gives other features each time")
    return backbone


def _as_in_format_1(network: Any, processor: Any, **known: Any) -> Backbone:
    """Take the mean and std that the processor states, and let ViT-MAE mask."""
    if timm := getattr(processor, "data_config", None):
        mean, std = timm["mean"], timm["std"]
    else:
        mean, std = processor.image_mean, processor.image_std
    return _tried(network, **known, mean=mean, std=std, format_1=True)[0]


def _tried(network: Any, **known: Any) -> tuple[Backbone, Tensor]:
    """Build the backbone, and return it with the feature that showed its width."""
    config = json.loads(network.config.to_json_string(use_diff=False))
    used = json.dumps({k: v for k, v in config.items() if k not in UNUSED})
    backbone = Backbone(network, Pretrained(config=used, width=0, **known)).eval()
    feature = _feature_of_ramp(backbone)
    backbone.spec = backbone.spec.model_copy(update={"width": feature.shape[1]})
    return backbone, feature


@torch.no_grad()
def _feature_of_ramp(backbone: Backbone) -> Tensor:
    size = backbone.spec.size
    pixels = torch.linspace(-1, 1, 3 * size * size).view(1, 3, size, size)
    return torch.as_tensor(backbone(pixels))


def _transformers() -> Any:
    hub.require_extra()
    transformers = importlib.import_module("transformers")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
