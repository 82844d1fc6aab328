"""A tiny Hugging Face model, made here."""

import torch
import transformers

from fedrnc.learning.backbones import pretrained
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8}


def design_of(name, **values):
    """That of `photos`, with this backbone."""
    settings = build_settings(read_values("photos") | {"model.name": name} | values)
    return Architecture.of(settings, pretrained.describe_backbone(settings))


def save_vit(folder, seed=0):
    """A classifier's checkpoint, as most are: it has no pooler, and it has dropout."""
    torch.manual_seed(seed)
    config = transformers.ViTConfig(
        **SMALL, hidden_dropout_prob=0.1, initializer_range=0.3
    )
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    return str(folder)


def save_dinov2(folder, **changes):
    """No norm or layer scale is left at the values that would hide it."""
    torch.manual_seed(0)
    shape = SMALL | {"hidden_size": 64, "num_hidden_layers": 2} | changes
    network = transformers.Dinov2Model(transformers.Dinov2Config(**shape))
    for weight in network.parameters():
        weight.data += torch.randn_like(weight) * (0.2 if weight.ndim == 1 else 0.05)
    network.save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)
    return str(folder)
