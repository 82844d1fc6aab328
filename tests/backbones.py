"""A tiny Hugging Face model, made here."""

import torch
import transformers

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "image_size": 32, "patch_size": 8}


def save_vit(folder, seed=0):
    """A classifier's checkpoint, as most are: it has no pooler, and it has dropout."""
    torch.manual_seed(seed)
    config = transformers.ViTConfig(
        **SMALL, hidden_dropout_prob=0.1, initializer_range=0.3
    )
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    return str(folder)
