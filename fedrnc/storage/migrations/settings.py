"""Upgrade the settings, and the description of a backbone, in any file's header.

Preprocessing cannot be migrated, since a stored model must predict as it did. So what
format 1 stored gets two marks, `data.bits` and the backbone's `format_1`, by which
images and features are made as they were then.
"""

from collections.abc import Mapping
from typing import Any

from fedrnc.base.errors import UserError

FORMAT_1_BITS = "format-1"


def upgrade_settings(version: int, settings: dict[str, Any]) -> None:
    """Write out, in place, what format 1 did without a setting."""
    if version < 2:
        settings.setdefault("data", {})["bits"] = FORMAT_1_BITS
        settings.setdefault("model", {})["precision"] = "float32"


def upgrade_pretrained(version: int, pretrained: dict[str, Any] | None) -> None:
    """Mark a backbone of format 1 as such, in place."""
    if pretrained and version < 2:
        pretrained["format_1"] = True


def refuse_retired(values: Mapping[str, Any]) -> None:
    """Refuse, for a new run, a value that only a migration may write."""
    if values.get("data.bits") == FORMAT_1_BITS:
        raise UserError(
            f"data.bits: {FORMAT_1_BITS} is only for runs that began with it; use "
            "auto, or the images' depth, such as 16"
        )
