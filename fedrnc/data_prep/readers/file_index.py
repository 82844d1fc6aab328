"""Find the file of a site that a table's cell means."""

import base64
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from posixpath import normpath
from urllib.parse import unquote

from fedrnc.base.names import clean, loose

MISSING = "it names no file of the site"
LABEL_STUDIO = re.compile(r"/data/(upload/\d+/|local-files/\?d=)|filepath=upload/\d+/")
IN_STORAGE = re.compile(r"[?&]fileuri=([^&]+)")  # its address of a file in a bucket
UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # what it puts before a file's name
FULL_PATH = re.compile(r"/|\w+:/")
Parts = tuple[str, ...]


class FileIndex:
    """The files of a site, by their paths from its folder. A table names only these."""

    def __init__(
        self, root: Path, files: Iterable[str], images: Collection[str]
    ) -> None:
        self.start = f"{root.absolute().as_posix()}/"
        self.by_path: dict[Parts, list[str]] = defaultdict(list)
        self.by_name: dict[Parts, list[tuple[Parts, str]]] = defaultdict(list)
        for file in files:
            self.by_path[parts := _parts(file)].append(file)
            if file in images:
                whole = parts[-1]
                stem = whole.rpartition(".")[0] or whole
                for name in {whole, stem, _number(stem), UPLOADED.sub("", whole)}:
                    for key in {(name,), (*parts[-2:-1], name)} if name else ():
                        self.by_name[key].append((parts[:-1], file))

    def find(self, written: str, base: str, *, by_end: bool) -> list[str]:
        """The files that a cell fits. `base` is the folder that the table is about.

        The cell is a file's path, or with `by_end` only ends as that does.
        """
        path = _path(written)
        if path.startswith(self.start):
            path, base = path.removeprefix(self.start), ""
        choices = normpath(f"{base}/{path}".lstrip("/")), normpath(path)
        for choice in choices[not base :] if not path.startswith("/") else ():
            if choice.startswith("../"):
                return []
            if alike := self.by_path.get(_parts(choice)):
                return [choice] if choice in alike else alike
        return self._by_its_end(_parts(choices[1]), base) if by_end else []

    def _by_its_end(self, written: Parts, start: str) -> list[str]:
        """Find the files whose path ends as the cell's does, or the other way round.

        The cell may lack the extension.
        """
        name = written[-1] if written[-1:] in self.by_name else _number(written[-1])
        if (name,) not in self.by_name:
            return []
        folders, base, found = written[:-1], _parts(start) if start else (), []
        for key in (
            {(*folders[-1:], name), (*base[-1:], name)} if folders else [(name,)]
        ):
            for own, file in self.by_name.get(key, ()):
                shared = min(len(folders), len(own) - len(base))
                same_end = not shared or own[-shared:] == folders[-shared:]
                if own[: len(base)] == base and same_end:
                    found.append((shared, file))
        most = max((shared for shared, _ in found), default=0)
        return sorted({file for shared, file in found if shared == most})


def why_missing(written: str) -> str:
    """Why a cell fits no file."""
    if (path := _path(written)).startswith("../"):
        return "it leads outside the site's folder, or names no file in it"
    if FULL_PATH.match(path):
        return "it is a full path elsewhere; write it from the task's folder"
    return MISSING


def _path(written: str) -> str:
    """The path in a cell, which may be an address."""
    path = written.replace("\\", "/")
    if stored := IN_STORAGE.search(path):
        path = unquote(stored[1])
        with suppress(ValueError):
            path = path if "://" in path else base64.urlsafe_b64decode(path).decode()
    if served := LABEL_STUDIO.search(path):
        return UPLOADED.sub("", unquote(path[served.end() :]))
    return unquote(path.partition("?")[0]) if "://" in path else path


def _parts(path: str) -> Parts:
    if path.isascii() and path.isprintable() and " " not in path:
        return tuple(path.lower().split("/"))
    return tuple(loose(clean(part)) for part in path.split("/"))


def _number(name: str) -> str:
    """Make a key of a name that is a whole number, or return "" for any other.

    A spreadsheet turns the id `0007` into `7` or `7.0`.
    """
    match = re.fullmatch(r"0*(\d+)(\.0+)?", name)
    return f"#{match[1]}" if match else ""
