"""Upgrade `model.safetensors`."""

from typing import Any

from fedrnc.maths import Arrays
from fedrnc.storage.migrations.settings import FORMAT_1_BITS, upgrade_pretrained


def upgrade_model(version: int, card: dict[str, Any], arrays: Arrays) -> None:
    """Have a model of format 1 read its images as it did."""
    upgrade_pretrained(version, card.get("pretrained"))
    if version < 2:
        card["bits"] = FORMAT_1_BITS
