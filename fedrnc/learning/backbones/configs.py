"""Refuse a model's config if it would make a library open or fetch other files."""

import re
from collections.abc import Iterator
from typing import Any

from fedrnc.base.errors import UserError

OPENS_FILES = {"checkpoint_path", "cache_dir", "configuration_files"}
OPENS_FILES |= {"transformers_weights", "gguf_file", "quantization_config"}
# timm and transformers take these as names, or else as a place on a disk or the Hub.
NAMES = {"architecture", "backbone", "attn_implementation", "experts_implementation"}
ARGUMENTS = {"model_args", "backbone_kwargs"}  # which go to `timm.create_model`


def check_config(config: Any) -> None:
    """Refuse the first key, at any depth, that would open or fetch other files."""
    if key := next(_reaching_out(config, False), None):
        raise UserError(
            f"its config has {key}, which can name files outside the model's own"
        )


def _reaching_out(value: Any, is_argument: bool, key: str = "") -> Iterator[str]:
    if value and (key in OPENS_FILES or (is_argument and key.startswith("pretrained"))):
        yield key
    elif isinstance(value, dict):
        is_argument |= key in ARGUMENTS
        for name, inner in value.items():
            # A name may be given for each part of a model.
            yield from _reaching_out(inner, is_argument or _is_name(key), name)
    elif isinstance(value, list):
        for inner in value:
            yield from _reaching_out(inner, is_argument, key)
    elif (is_argument or _is_name(key)) and re.search(r"[/\\:]", str(value)):
        yield key


def _is_name(key: str) -> bool:
    return key.lstrip("_") in NAMES
