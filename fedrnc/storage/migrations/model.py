"""Upgrade `model.safetensors`."""

from typing import Any

from fedrnc.maths import Arrays
from fedrnc.storage.migrations.settings import upgrade_bits, upgrade_pretrained


def upgrade_model(version: int, card: dict[str, Any], arrays: Arrays) -> None:
    """Have a model of an earlier format read its images as it did."""
    upgrade_pretrained(version, card.get("pretrained"))
    upgrade_bits(version, card)
