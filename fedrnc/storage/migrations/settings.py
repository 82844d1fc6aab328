"""Upgrade the settings, and the description of a backbone, in any file's header.

Preprocessing cannot be migrated, since a stored model must predict as it did. So what
format 1 stored gets two marks, `data.bits` and the backbone's `format_1`, by which
images and features are made as they were then. Format 2 gets the first of them.
"""

from collections.abc import Mapping
from typing import Any

from fedrnc.base.errors import UserError

FORMAT_1_BITS = "format-1"
FORMAT_2_BITS = "format-2:"  # what the user had set follows


def upgrade_settings(version: int, settings: dict[str, Any]) -> None:
    """Write out, in place, what an earlier format did without a setting."""
    upgrade_bits(version, settings.setdefault("data", {}))
    if version < 2:
        settings.setdefault("model", {})["precision"] = "float32"


def upgrade_bits(version: int, data: dict[str, Any]) -> None:
    """Mark, in place, how a run or model of an earlier format scales deep images."""
    # Format 2 kept the mark of a run that began in format 1.
    if version < 2:
        data["bits"] = FORMAT_1_BITS
    elif version < 3 and (bits := data.get("bits", "auto")) != FORMAT_1_BITS:
        data["bits"] = f"{FORMAT_2_BITS}{bits}"


def unmarked(bits: Any) -> Any:
    """Return `data.bits` as a user of format 2 had set it. Any other value stays."""
    if not str(bits).startswith(FORMAT_2_BITS):
        return bits
    asked = bits.removeprefix(FORMAT_2_BITS)
    return int(asked) if asked.isdigit() else asked


def cached_as(bits: Any) -> str:
    """Name a scale in the image cache, where the plain names are format 2's."""
    marked = str(bits).startswith((FORMAT_1_BITS, FORMAT_2_BITS))
    return str(unmarked(bits)) if marked else f"bits={bits}"


def keeping_marks(
    stored: Mapping[str, Any], asked: Mapping[str, Any]
) -> dict[str, Any]:
    """Drop from a resume's values the `data.bits` that its run began with."""
    began = str(unmarked(stored.get("data.bits")))
    return {k: v for k, v in asked.items() if (k, str(v)) != ("data.bits", began)}


def upgrade_pretrained(version: int, pretrained: dict[str, Any] | None) -> None:
    """Mark a backbone of format 1 as such, in place."""
    if pretrained and version < 2:
        pretrained["format_1"] = True


def refuse_retired(values: Mapping[str, Any]) -> None:
    """Refuse, for a new run, a value that only a migration may write."""
    if str(bits := values.get("data.bits")).startswith((FORMAT_1_BITS, FORMAT_2_BITS)):
        raise UserError(
            f"data.bits: {bits} is only for runs that began with it; use "
            "auto, or the images' depth, such as 16"
        )
