"""From a sweep file to its cells. docs/simulation.md describes the file."""

import hashlib
import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.split import split_keys
from fedrnc.results.result import RESULT
from fedrnc.runs.checkpoint import stored_state
from fedrnc.runs.job import Job
from fedrnc.runs.resume import MAY_CHANGE
from fedrnc.settings import values as config
from fedrnc.settings.sections import HOLD_OUT, Settings
from fedrnc.settings.values import Values
from fedrnc.storage.migrations.sweep import as_asked, former_meaning, idle_keys
from fedrnc.strategies.catalogue import built_in, classes_of, parts_of, refits, specs_of
from fedrnc.strategies.checks import defaults

GRID = "grid."
SECURE = "privacy.secure-sum"
MAX_CELLS = 10_000
NEUTRAL = MAY_CHANGE - {"federation.without"}  # these change how a cell runs, not what


@dataclass(frozen=True)
class Choice:
    """One entry of an axis."""

    name: str
    values: Values


@dataclass(frozen=True)
class Cell:
    """One run. Those with the same row and column differ in their seed alone."""

    row: str
    column: str
    settings: Settings
    job: Job

    def __str__(self) -> str:
        parts = self.row, self.column, f"seed {self.settings.seed}"
        return ", ".join(filter(None, parts))


def read_cells(file: Path, pairs: Iterable[str], out: Path) -> list[Cell]:
    """Read and check a sweep file's cells.

    A key among the `pairs` is fixed, even if it has an axis.
    """
    if not file.is_file():
        raise UserError(f"{file} is not a file; give a sweep's TOML file")
    values = config.read_toml(file)
    fixed = config.absolute_paths(config.read_values(None, pairs), Path.cwd())
    axes = {
        key.removeprefix(GRID): _axis(key, values.pop(key), file.parent)
        for key in [*values]
        if key.startswith(GRID)
    }
    if not axes:
        raise UserError(f"{file} has no grid; add [grid], and under it seed = [0, 1]")
    axes = {key: axis for key, axis in axes.items() if key not in fixed}
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        raise UserError(f"{file} has over {MAX_CELLS:,} cells; split it")
    preset, values = config.split_preset(values, file.parent)
    # A site that is left out of a round would make the comparison unfair.
    base = Job(values={"federation.quorum": 1} | values, out=out, preset=preset)
    cells = _cells(base, axes, fixed)
    with suppress(UserError):  # a sweep goes on as it began, so that its cells compare
        own_data = bool(cells[0].settings.data.sites)
        budget = any(cell.settings.privacy.epsilon for cell in cells)
        if meant := former_meaning(base.preset, base.values, own_data, budget):
            former = Job(preset=meant[0], values=meant[1], out=out)
            before, now = _cells(former, axes, fixed), {cell.job.out for cell in cells}
            if any(c.job.out not in now and c.job.out.exists() for c in before):
                cells = before
    _check_fairness(cells)
    return cells


def without_denoiser(cell: Cell, cells: Iterable[Cell]) -> Cell | None:
    """Find the cell that differs from this one only in having no denoiser."""
    denoisers = specs_of(cell.settings.method)[1:]

    def asked(one: Cell) -> Values:
        own = ("method", *(spec.name for spec in denoisers))
        return {k: v for k, v in one.job.values.items() if k.split(".")[0] not in own}

    alike = (
        other
        for other in (cells if denoisers else ())
        if classes_of(other.settings.method) == classes_of(cell.settings.method)[:1]
        and (other.column, asked(other)) == (cell.column, asked(cell))
    )
    return next(alike, None)


def _cells(base: Job, axes: dict[str, list[Choice]], fixed: Values) -> list[Cell]:
    axes, cells = dict(axes), []
    seeds, methods = (axes.pop(key, [Choice("", {})]) for key in ("seed", "method"))
    for seed, *column, method in product(seeds, *axes.values(), methods):
        chosen = dict(base.values)
        for choice in (*column, method, seed):
            chosen |= choice.values
        job = base.model_copy(update={"values": chosen | fixed})
        settings = job.settings_in_simulation()
        job = job.model_copy(update={"out": _folder_for(settings, base.out / "cells")})
        title = ", ".join(choice.name for choice in column)
        row = method.name or settings.method
        if any(spec.clean_data for spec in specs_of(settings.method)):
            row += " (clean data at the server)"
        cells.append(Cell(row, title, settings, job))
    return cells


def _check_fairness(cells: list[Cell]) -> None:
    """Refuse a column whose methods differ in streams or buffer, or a repeated run."""
    shared: dict[tuple[str, int], Values] = {}
    counted = set()
    for cell in cells:
        own = split_keys(cell.settings) | {"buffer.size": cell.settings.buffer.size}
        first = shared.setdefault((cell.column, cell.settings.seed), own)
        if keys := [key for key in own | first if own.get(key) != first.get(key)]:
            raise UserError(
                f"grid.method: {keys[0]} must be the same for all methods; give it an "
                "axis of its own"
            )
        if (cell.row, cell.column, cell.job.out) in counted:
            raise UserError(f"grid: it has the same run twice ({cell}); remove one")
        counted.add((cell.row, cell.column, cell.job.out))


def _axis(key: str, entries: Any, base: Path) -> list[Choice]:
    entries = entries if isinstance(entries, list) else [entries]
    choices = [_choice(key.removeprefix(GRID), entry, base) for entry in entries]
    names = [choice.name for choice in choices]
    if not names:
        raise UserError(f"{key}: the list is empty; give it a value, or remove it")
    if len({*names}) < len(names):
        raise UserError(f"{key}: {max(names, key=names.count)} is listed twice")
    return choices


def _choice(key: str, entry: Any, base: Path) -> Choice:
    """Read an axis's entry: a value of its key, or a table with a `name`.

    Such a table holds settings.
    """
    values = config.spelled_keys(entry) if isinstance(entry, dict) else {key: entry}
    name = values.pop("name", None) if isinstance(entry, dict) else None
    if neutral := sorted(NEUTRAL & {*values}):
        raise UserError(f"grid.{key}: {neutral[0]} cannot vary; set it above [grid]")
    words = (f"{v}" if k == "method" else f"{k}={v}" for k, v in values.items())
    return Choice(str(name or " ".join(words)), config.absolute_paths(values, base))


def _folder_for(settings: Settings, cells: Path) -> Path:
    """Choose a cell's folder.

    Equal settings give the same folder, whichever sweep file asks for them.

    Its name leaves defaults out, so that a release with new settings changes no name.
    If a default has changed since a cell ran, the new cell gets a number as well.
    """
    values = _decisive_values(config.values_of(settings))
    readable = re.sub(r"[^\w+-]", "-", values["method"])[:60]
    changed = {k: v for k, v in values.items() if v != defaults().get(k)}
    name = f"{readable}-seed{settings.seed}-{digest_of(changed)}"
    folders = (cells / (name if n == 1 else f"{name}-{n}") for n in count(1))
    return next(folder for folder in folders if _may_hold(folder, values))


def _decisive_values(values: Values) -> Values:
    """The values that decide a run's result."""
    method = "+".join(parts_of(values["method"]))
    used = {spec.name for spec in specs_of(values["method"])}
    idle = NEUTRAL | idle_keys(values, built_in().keys() - used)
    same = {"method": method, SECURE: values.get(SECURE) or None}  # however it is said
    if (share := values.get("data.hold-out")) is None:
        share = 0 if values.get("data.sites") and refits(method) else HOLD_OUT
    same["data.hold-out"] = None if share == HOLD_OUT else float(share)
    return {k: v for k, v in values.items() if k not in idle} | same


def _may_hold(folder: Path, values: Values) -> bool:
    """Whether the folder holds no run, or one that began with these values."""
    state = None
    with suppress(UserError):  # a damaged cell fails alone, if it has to run at all
        state = stored_state(folder)
    if state:
        stored = as_asked(config.values_of(state.settings))
    elif (folder / RESULT).exists():  # there, what was left open is filled in
        stored = config.flatten(json.loads((folder / RESULT).read_bytes())["config"])
        values = {key: value for key, value in values.items() if value is not None}
    else:
        return True
    return all(
        values.get(k, value) == value for k, value in _decisive_values(stored).items()
    )


def digest_of(values: Values) -> str:
    """A short name for some settings."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
