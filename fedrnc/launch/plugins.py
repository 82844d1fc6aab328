"""Find the modules of a user's own methods, and put them into Flower's app."""

import importlib.util
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from fedrnc.strategies.catalogue import is_plugin, parts_of


def look_for_plugins(settings_file: str | Path | None) -> None:
    """Beside the settings and in this folder, after all that is installed."""
    folders = Path(settings_file or "").parent, Path()
    sys.path += [str(folder.resolve()) for folder in folders]


def stage_plugins(methods: Iterable[str], app: Path) -> None:
    """Copy each one's file or its package's Python files, unless it is installed."""
    parts = (part for method in methods for part in parts_of(method))
    names = {p.split(":")[0].split(".")[0] for p in parts if is_plugin(p)}
    for name in names - {"fedrnc"}:
        spec = importlib.util.find_spec(name)
        assert spec  # checking the settings has imported it
        if "site-packages" in Path(spec.origin or "").parts:
            continue  # a copy would hide its data files and compiled parts
        for folder in map(Path, spec.submodule_search_locations or ()):
            for file in folder.rglob("*.py"):
                target = app / name / file.relative_to(folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, target)
        if spec.origin and not spec.submodule_search_locations:
            shutil.copy(spec.origin, app)
