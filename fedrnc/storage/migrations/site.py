"""Upgrade the files in a site's state folder."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from fedrnc.base.errors import UserError
from fedrnc.base.names import natural
from fedrnc.maths import Array, Arrays
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.storage.migrations.settings import upgrade_settings

FORMAT_1_PLAN, FORMAT_1_CACHE = "plan.safetensors", "images-1.sqlite"


def upgrade_state(version: int, header: dict[str, Any], arrays: Arrays) -> None:
    """Give a site's state today's keys, and all the ledger's columns."""
    if version < 2:
        header["counters"] = header.pop("memo")
    if version < 3:
        header["fit_number"] = header.pop("edition", 0)
        upgrade_tally(header["summary"])
        if "ledger/rival" not in arrays:
            arrays["ledger/rival"] = np.full(arrays["ledger/task"].shape, NO_CLASS)
        arrays["ledger/appeal"] = np.full(arrays["ledger/task"].shape, np.nan)
        arrays["ledger/asked"] = np.zeros(arrays["ledger/task"].shape, bool)
        arrays["ledger/worth"] = np.zeros(arrays["ledger/task"].shape)


def upgrade_tally(counts: dict[str, Any]) -> None:
    """Turn the counts on held-out images into a tally. At first each was a group."""
    held_out = counts.get("held_out", [])
    spread = counts.pop("spread", None) or [[0, r, r, n] for r, n in held_out]
    counts["tally"] = [
        [right, images, *squares, 0, disputed, 0]
        for (right, images), (disputed, *squares) in zip(held_out, spread, strict=True)
    ]


def take_samples(header: dict[str, Any], arrays: Arrays, plan: dict[str, Any]) -> None:
    """Give a state of format 1 its samples, which its plan listed task by task.

    They have no digest until the site next looks at its folder.
    """
    tasks = plan["tasks"][: header["begun"]]
    listed = b"".join(map(to_json, tasks))
    if header["files"] != (hashlib.sha256(listed).hexdigest() if tasks else ""):
        raise UserError(
            f"the state of {header['site']} and its {FORMAT_1_PLAN} do not belong "
            "together; restore both"
        )
    decided, trusted, label, held_out = (
        arrays[f"ledger/{column}"].tolist()
        for column in ("decided", "trusted", "label", "held_out")
    )
    samples: list[list[Any]] = []
    for task in tasks:
        for file, given in task["labels"].items():
            row, decision = len(samples), None
            if decided[row]:
                decision = header["classes"][label[row]] if trusted[row] else ""
            samples.append(
                [file, task["name"], given, "", "", decision, held_out[row], row]
            )
    arrays["rows/samples"], header["files"] = _packed(samples), ""
    header["tasks"] = [
        {"classes": sorted({*labels}, key=natural), "samples": len(labels)}
        for labels in (task["labels"].values() for task in tasks)
    ]


def upgrade_plan(version: int, outline: dict[str, Any], arrays: Arrays) -> None:
    """Leave a plan of format 1 without tasks, so that the next look makes it anew."""
    if version < 2:
        outline["settings"], outline["tasks"] = {"data": outline.pop("data")}, []
    upgrade_settings(version, outline["settings"])


def upgrade_decisions(version: int, header: dict[str, Any], arrays: Arrays) -> None:
    """Turn format 1's labels by path, where None left a file out, into a log."""
    labels = header.pop("labels", {})
    if version < 2:
        arrays["log"] = _packed(
            [{"file": f, "first": f, "label": new or ""} for f, new in labels.items()]
        )


def upgrade_noisy(version: int, header: dict[str, Any], arrays: Arrays) -> None:
    """Rename the fit of the reply that is stored with its noise."""
    if version < 3:
        header["fit_number"] = header.pop("edition")


def names_sent(run: Path, header: Callable[[Path], dict[str, Any] | None]) -> set[str]:
    """Find the class names that a run sent before they had to be confirmed.

    `header` reads a file's, unless today's release wrote it. A shard has no plan, so
    there the run's own table of classes stands in.
    """
    if plan := header(run / "tasks.safetensors"):
        return {name for task in plan["tasks"] for name in task["classes"]}
    if plan := header(run / FORMAT_1_PLAN):
        return {name for task in plan["tasks"] for name in task["labels"].values()}
    state = header(run / "state.safetensors")
    return {*state["classes"]} if state and not state.get("tasks") else set()


def remove_superseded(run: Path, shared: Path) -> None:
    """Delete the files that today's have replaced, once a state and plan are saved."""
    for path in (run / FORMAT_1_PLAN, shared / FORMAT_1_CACHE):
        path.unlink(missing_ok=True)


def _packed(value: object) -> Array:
    return np.frombuffer(to_json(value), np.uint8)
