"""The server's checkpoint. Before format 3, its header was one flat record."""

from typing import Any

from fedrnc.maths import Arrays
from fedrnc.storage.migrations.settings import upgrade_pretrained, upgrade_settings
from fedrnc.storage.migrations.site import upgrade_tally

PARTS = {
    "sites": ("members", "recipe", "forgotten"),
    "classes": ("names", "visible"),
    "position": ("fit_number", "stale", "task_start", "cohort", "dropped"),
    "history": ("rounds", "scores", "pooled", "seconds", "bytes_up", "bytes_down"),
    "pending": ("unmasking",),
    "account": ("spent",),
}
SUMMARY = ("labels", "held_out", "spread", "confusions", "doubts")


def upgrade_checkpoint(version: int, header: dict[str, Any], arrays: Arrays) -> None:
    """Sort the fields into today's parts."""
    settings = header["settings"]
    upgrade_settings(version, settings)
    if pretrained := header.get("pretrained"):
        upgrade_pretrained(version, pretrained)
    header.update(names=header.pop("classes"), fit_number=header.pop("edition", 0))
    for member in header["members"].values():
        member["summary"] = _taken(member, SUMMARY)
        upgrade_tally(member["summary"])
    if header.get("pooled"):
        upgrade_tally(header["pooled"])
    sums = settings["method"].strip().lower() == "fedrnc-sums"
    paid = settings.get("privacy", {}).get("epsilon")
    if sums and header["task_start"] is not None and not paid:
        header["stale"] = True  # that fit had other exchanges
    for part, fields in PARTS.items():
        header[part] = _taken(header, fields)
    _unset_former_defaults(header)


def _unset_former_defaults(header: dict[str, Any]) -> None:
    """They were stored as if they had been chosen."""
    settings, history = header["settings"], header["history"]
    if settings["federation"].get("quorum") == 0.5:
        del settings["federation"]["quorum"]
    privacy = settings.setdefault("privacy", {})
    if not privacy.get("secure-sum"):
        history["unmasked"] = bool(history["rounds"])
        privacy["secure-sum"] = False if header["simulated"] else None


def _taken(source: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: source.pop(key) for key in keys if key in source}
