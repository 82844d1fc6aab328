"""What may change about a run once it has begun: some settings, and its sites."""

import difflib
from collections.abc import Collection
from pathlib import Path

from fedrnc.base import storage
from fedrnc.base.errors import UserError
from fedrnc.protocol.events import warn
from fedrnc.settings.sections import Federation
from fedrnc.settings.values import PLUGIN, Values, values_of
from fedrnc.strategies.catalogue import specs_of
from fedrnc.strategies.checks import build_settings, defaults
from fedrnc.strategies.engine.checkpoint import CHECKPOINT, Progress, stored_progress

MAY_MOVE = ("data.sites", "data.test")
MAY_CHANGE = {
    "device",
    "threads",
    "data.downloads",
    "federation.batch",
    "federation.deadline",
    "federation.patience",
    "federation.quorum",
    "federation.without",
    "simulation.workers",
    "simulation.gpu-share",
}


def stored_values(folder: Path) -> Values:
    """The settings of the run in a folder, with the defaults of any added since."""
    progress = stored_progress(folder)
    values = values_of(progress.settings) if progress else {}
    for key in values:
        if key not in defaults() and not key.startswith(PLUGIN):
            raise storage.too_new(folder / CHECKPOINT, f"the setting {key}")
    return values and values_of(build_settings(values))


def counts_clients(method: str) -> bool:
    """Whether the number of the method's rounds depends on `clients`."""
    return any(spec.counts_clients for spec in specs_of(method))


def refuse_changes(stored: Values, asked: Values, simulated: bool) -> None:
    """Name the first setting that a resumed run cannot take."""
    free = MAY_CHANGE | {key for key in MAY_MOVE if stored[key] and asked[key]}
    if (stored["data.sites"] or not simulated) and not counts_clients(stored["method"]):
        free.add("clients")
    for key in stored | asked:
        if key not in free and asked.get(key) != stored.get(key):
            raise UserError(
                f"{key}: the run began with {stored.get(key)!r} and cannot resume with "
                f"{asked.get(key)!r}; keep that value, or start a new run"
            )


def check_without(progress: Progress, stored: Values, sites: Collection[str]) -> None:
    """Refuse a new name in `federation.without` that is no site's, or all `sites`."""
    removed, known = progress.settings.federation.removed, {*progress.members, *sites}
    before = Federation(without=stored.get("federation.without", "")).removed
    for name in sorted(removed - before - known):
        text = f"federation.without: the run has no site {name!r}"
        if close := difflib.get_close_matches(name, sorted(known), n=1):
            text += f"; did you mean {close[0]}?"
        if progress.simulated or stored:
            raise UserError(text)
        warn(text)  # a new deployment does not know the sites that are not connected
    if sites and {*sites} <= removed:
        raise UserError("federation.without: it names every site; keep at least one")
