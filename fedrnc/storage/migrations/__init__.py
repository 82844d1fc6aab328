"""Bring a file of an earlier format to today's, as it is read.

No other code reads an earlier format. A migration works on raw JSON and arrays, so that
today's classes may change freely. The file itself stays as it is until it is saved.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedrnc.maths import Arrays
from fedrnc.storage.migrations import checkpoint, model, site

Migration = Callable[[int, dict[str, Any], Arrays], None]
"""From a file's format, it changes the header and the arrays in place."""

MIGRATIONS: dict[str, Migration] = {  # by the `KIND` of the header's class
    "checkpoint": checkpoint.upgrade_checkpoint,
    "decisions": site.upgrade_decisions,
    "model": model.upgrade_model,
    "noisy": site.upgrade_noisy,
    "plan": site.upgrade_plan,
    "state": site.upgrade_state,
}
FORMER_NAMES = {"plan": site.FORMAT_1_PLAN}


def locate(path: Path, kind: str) -> Path:
    """Return the path, or the file's former one if only that exists."""
    former = path.with_name(FORMER_NAMES.get(kind, path.name))
    return former if former.exists() and not path.exists() else path


def migrate(
    kind: str,
    version: int,
    header: dict[str, Any],
    arrays: Arrays,
    beside: Callable[[str], dict[str, Any] | None],
) -> None:
    """Upgrade a file in place. `beside` reads the header of another in its folder."""
    if kind in MIGRATIONS:
        MIGRATIONS[kind](version, header, arrays)
    if (kind, version) == ("state", 1) and (plan := beside(site.FORMAT_1_PLAN)):
        site.take_samples(header, arrays, plan)


def escape_record_names(version: int, arrays: Arrays) -> Arrays:
    """Escape the names of a file's records, which format 1 wrote as they were."""
    if version > 1:
        return arrays
    return {name.replace("%", "%25"): array for name, array in arrays.items()}
