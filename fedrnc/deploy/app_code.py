"""The code that a Flower app bundle (a FAB) would run at a site, and its digest.

A bundle's pyproject.toml holds the settings of one job, so only the ClientApp's entry
is taken from it. Nothing here imports a bundle's code.
"""

import hashlib
import io
import json
import os
import tomllib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.base.processes import PACKAGE_ROOT
from fedrnc.flower import bundles
from fedrnc.flower.bundles import CLIENT_APP, MANIFEST, PROJECT

TEXT = {".py", ".toml", ".md", ".yaml", ".yml", ".json", ".jsonl"}  # as Flower bundles
MAX_BYTES, MAX_FILES = 100 * 2**20, 10_000
BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # others unpack without a limit


class BadBundleError(UserError):
    """A bundle that no site runs. The text holds nothing of the site's."""


@dataclass(frozen=True)
class AppCode:
    """All that a site takes from a bundle."""

    entry: str  # the ClientApp, as MODULE:NAME
    files: dict[str, bytes]  # without fedrnc/, if that equals the installed package

    @classmethod
    def from_fab(cls, fab: bytes) -> Self:
        try:
            files = _unzipped(fab)
            project = tomllib.loads(files.pop(PROJECT).decode())
            entry = project["tool"]["flwr"]["app"]["components"]["clientapp"]
            module, name = entry.split(":")
        except BadBundleError:
            raise
        except Exception as error:  # there are many ways to refuse a stranger's bytes
            raise BadBundleError(
                "the bundle is damaged, or has no ClientApp"
            ) from error
        if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
            raise BadBundleError("the bundle's ClientApp is not named as MODULE:NAME")
        ours = [name for name in files if name.startswith("fedrnc/")]
        if all(_is_installed(name, files[name]) for name in ours):
            files = {name: files[name] for name in files.keys() - ours}
        return cls(entry, dict(sorted(files.items())))

    @classmethod
    def from_paths(cls, paths: Sequence[Path]) -> Self:
        """From a .fab, an app's folder, or plug-ins as `fedrnc run` would send them."""
        first, *others = paths
        try:
            if first.suffix == ".fab" and not others:
                return cls.from_fab(first.read_bytes())
            if _is_app(first) and not others:
                return cls.from_fab(bundles.from_folder(first))
            files = {name: file for path in paths for name, file in _plugin(path)}
            return cls.from_fab(bundles.from_files(files))
        except (ValueError, BadBundleError) as error:
            raise UserError(f"{first}: {error}") from error

    @cached_property
    def digest(self) -> str:
        """SHA-256 over the entry, and each file's name and content."""
        files = {name: _sha256(content) for name, content in self.files.items()}
        return _sha256(json.dumps([self.entry, files], sort_keys=True).encode())

    @property
    def is_installed(self) -> bool:
        """Whether it is the site's own FedRNC, and nothing else."""
        return self.entry == CLIENT_APP and not self.files

    @property
    def modules(self) -> list[str]:
        """The top-level modules that its files provide."""
        tops = {name.split("/")[0] for name in self.files if name.endswith(".py")}
        names = {top.removesuffix(".py") for top in tops}
        return sorted(filter(str.isidentifier, names))

    def extract(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def to_fab(self) -> bytes:
        """A bundle with the same digest, and nothing that the digest leaves out."""
        project = bundles.project_file(client_app=self.entry)
        with zipfile.ZipFile(fab := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in {**self.files, PROJECT: project}.items():
                archive.writestr(name, content)
        return fab.getvalue()


def _unzipped(fab: bytes) -> dict[str, bytes]:
    files = {}
    with zipfile.ZipFile(io.BytesIO(fab)) as archive:
        members = [item for item in archive.infolist() if item.filename != MANIFEST]
        if len(members) > MAX_FILES or sum(m.file_size for m in members) > MAX_BYTES:
            raise BadBundleError("the bundle is too large")
        if any(member.compress_type not in BOUNDED for member in members):
            raise BadBundleError("the bundle is not compressed as Flower's are")
        _check_names([member.filename for member in members])
        for member in members:
            with archive.open(member) as file:
                files[member.filename] = file.read(member.file_size)  # it may lie
    return files


def _check_names(names: list[str]) -> None:
    for name in names:
        odd = {"", ".", ".."} & {*name.split("/")} or {"\\", ":"} & {*name}
        if odd or not name.isprintable() or len(name.encode()) > 255:
            raise BadBundleError("the bundle has a file whose name is not a plain path")
        if PurePosixPath(name).suffix not in TEXT and name != "LICENSE":
            raise BadBundleError("the bundle has a kind of file that Flower leaves out")
    paths = {PurePosixPath(loose(name)) for name in names}  # as macOS compares them
    if len(paths) < len(names) or any(paths & {*path.parents} for path in paths):
        raise BadBundleError("the bundle has two files of one name")


def _is_installed(name: str, content: bytes) -> bool:
    return (path := PACKAGE_ROOT / name).is_file() and path.read_bytes() == content


def _is_app(path: Path) -> bool:
    if not (path / PROJECT).is_file():
        return False
    return "flwr" in tomllib.loads((path / PROJECT).read_text("utf-8")).get("tool", {})


def _plugin(path: Path) -> list[tuple[str, Path]]:
    path = Path(os.path.normpath(path.absolute()))  # a link keeps its own name
    found = path.rglob("*.py") if path.is_dir() else [path] * (path.suffix == ".py")
    if not (files := [(f.relative_to(path.parent).as_posix(), f) for f in found]):
        raise UserError(
            f"{path} is not a plug-in; give a .py file or a package's folder, or else "
            "one .fab file or one app's folder"
        )
    return files


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
