"""The settings and the backbone's description, which several kinds of file hold."""

from typing import Any


def upgrade_settings(version: int, settings: dict[str, Any]) -> None:
    """Let a run of format 1 keep its way to scale images and to make features."""
    settings.setdefault("data", {}).setdefault("bits", "format-1")
    settings.setdefault("model", {}).setdefault("precision", "float32")


def upgrade_pretrained(version: int, pretrained: dict[str, Any]) -> None:
    """Mark a backbone that format 1 described."""
    pretrained.setdefault("format_1", True)
