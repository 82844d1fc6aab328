"""Hugging Face image models as backbones. Their slow imports come late."""

import hashlib
import importlib.util
import inspect
import json
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from fedrnc.base.errors import UserError
from fedrnc.settings.design import FEATURE_LENGTH, Design, Pretrained
from fedrnc.settings.sections import Settings

FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
UNUSED = ("_name_or_path", "id2label", "label2id", "label_names", "label_descriptions")
_OPENING = Lock()  # a sweep's runs share a process


class Backbone(nn.Module):
    """From pixels between -1 and 1 to features."""

    mean_and_std: Tensor

    def __init__(self, network: nn.Module, spec: Pretrained) -> None:
        super().__init__()
        self.network, self.spec = network, spec
        mean_and_std = torch.tensor([spec.mean, spec.std])
        self.register_buffer("mean_and_std", mean_and_std, persistent=False)
        stretch = "interpolate_pos_encoding"  # to other sizes than it was trained at
        takes = inspect.signature(network.forward).parameters
        self.options = {stretch: True} if stretch in takes else {}

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn (batch, 3, size, size) into (batch, features), each of length LENGTH."""
        spec = self.spec
        if pixels.shape[-1] != spec.size:
            pixels = interpolate(pixels, (spec.size, spec.size), mode="bicubic")
        mean, std = self.mean_and_std[:, :, None, None]
        pixels = ((pixels + 1) / 2 - mean) / std
        output = self.network(pixel_values=pixels, **self.options)
        found = output.get("pooler_output") if spec.pooled else None
        if found is None:
            last = output.last_hidden_state  # tokens, or a map
            found = last[:, 0] if last.ndim == 3 else last.mean(dim=(2, 3))
        return FEATURE_LENGTH * normalize(found.flatten(1))


def blank_backbone(spec: Pretrained) -> Backbone:
    """The architecture alone, which needs no download."""
    library = _transformers()
    config = library.AutoConfig.for_model(**json.loads(spec.config))
    network = library.AutoModel.from_config(config, trust_remote_code=False)
    return Backbone(network, spec)


@lru_cache(maxsize=1)
def open_backbone(name: str, size: int) -> Backbone:
    """A model by its name on the Hub, or its folder. The copy is shared: keep it so."""
    library = _transformers()
    folder = _folder(name)
    try:
        network, report = library.AutoModel.from_pretrained(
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
        network = getattr(network, "vision_model", network)  # as of CLIP
        processor = library.AutoImageProcessor.from_pretrained(
            folder, trust_remote_code=False
        )
        timm = getattr(processor, "data_config", None)
        config = json.loads(network.config.to_json_string(use_diff=False))
        spec = Pretrained(
            config=json.dumps({k: v for k, v in config.items() if k not in UNUSED}),
            size=size,
            mean=timm["mean"] if timm else processor.image_mean,
            std=timm["std"] if timm else processor.image_std,
            pooled=not report["missing_keys"],
            width=0,
            digest=_digest(folder, size),
        )
        backbone = Backbone(network, spec).eval()
        with torch.no_grad():
            width = backbone(torch.zeros(1, 3, size, size)).shape[1]
    except Exception as error:  # the library has many ways to refuse a model
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"model.name: {name} does not work as an image model with safetensors "
            f"weights at {size} pixels ({reason}); try another, or set model.size"
        ) from error
    backbone.spec = spec.model_copy(update={"width": width})
    return backbone


def describe_backbone(settings: Settings) -> Pretrained:
    """Open the pretrained model, downloading it if need be, and describe it."""
    model = settings.model
    return open_backbone(model.name, model.size or settings.data.size).spec


def checked_backbone(design: Design) -> Backbone:
    """This machine's copy of the backbone, if it is the one that the run began with."""
    assert design.pretrained
    with _OPENING:
        backbone = open_backbone(design.model, design.pretrained.size)
    if backbone.spec.digest != design.pretrained.digest:
        raise UserError(
            f"model.name: this machine's {design.model} differs from the one that the "
            "run began with; put the same files in its place"
        )
    return backbone


def _folder(name: str) -> Path:
    """A model is downloaded once, and the Hub is not asked about it again."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    if Path(name).is_absolute():
        if not (Path(name) / "config.json").is_file():
            raise UserError(f"model.name: {name} is not a folder with a config.json")
        return Path(name)
    try:
        weights = try_to_load_from_cache(name, "model.safetensors")
        if isinstance(weights, str) and _is_whole(Path(weights).parent):
            return Path(weights).parent
        return Path(snapshot_download(name, allow_patterns=FILES))
    except Exception as error:
        raise UserError(
            f"model.name: {name} is not a folder, and could not be downloaded from "
            "Hugging Face; check the name and the connection"
        ) from error


def _is_whole(folder: Path) -> bool:
    """A timm model's config holds its preprocessing too."""
    config, preprocessor = (folder / name for name in FILES[:2])
    return config.exists() and (
        preprocessor.exists() or b"pretrained_cfg" in config.read_bytes()
    )


def _digest(folder: Path, size: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    for path in sorted(path for pattern in FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _transformers() -> Any:
    if importlib.util.find_spec("transformers") is None:
        raise UserError(
            "a pretrained model needs the extra `pretrained`; install it with "
            "pip install transformers timm"
        )
    transformers = importlib.import_module("transformers")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
