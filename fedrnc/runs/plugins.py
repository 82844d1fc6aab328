"""Find the modules of a user's own methods, and put them into Flower's app."""

import importlib.util
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.flower import bundles
from fedrnc.strategies.catalogue import is_plugin, parts_of

RULE = (
    "Flower bundles no file named test_*.py or *_test.py, and no package named lib, "
    "build, env, parts or the like"
)


def look_for_plugins(folders: Iterable[Path]) -> None:
    """Let plug-ins be imported from these folders, after all that is installed."""
    for folder in folders:
        if (path := str(folder.resolve())) not in sys.path:
            sys.path.append(path)


def plugin_folders(method: str) -> list[Path]:
    """The folders that the method's plug-ins were found in."""
    return sorted({source.parent for source in _sources([method])})


def stage_plugins(methods: Iterable[str], app: Path) -> list[str]:
    """Copy each plug-in's Python files into the app, and return any warnings."""
    files = {
        file.relative_to(source.parent).as_posix(): file
        for source in _sources(methods)
        for file in (source.rglob("*.py") if source.is_dir() else [source])
    }
    for name, file in files.items():
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, app / name)
    dropped = bundles.left_out(files) if files else []
    for name in dropped:
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        if module in sys.modules:  # checking the settings has imported what is needed
            raise UserError(
                f"method: {files[name]} cannot reach the sites, since {RULE}; rename it"
            )
    return [f"{', '.join(dropped)} will not reach the sites: {RULE}"] if dropped else []


def _sources(methods: Iterable[str]) -> list[Path]:
    """The top file or folders of each plug-in that is not installed."""
    parts = (part for method in methods for part in parts_of(method))
    names = {p.split(":")[0].split(".")[0] for p in parts if is_plugin(p)}
    found: list[str] = []
    for name in sorted(names - {"fedrnc"}):
        spec = importlib.util.find_spec(name)
        assert spec  # checking the settings has imported it
        found += spec.submodule_search_locations or filter(None, [spec.origin])
    # A copy of an installed one would hide its data files and compiled parts.
    return [path for path in map(Path, found) if "site-packages" not in path.parts]
