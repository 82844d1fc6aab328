"""Find the file of a site that a table's cell means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from posixpath import normpath
from urllib.parse import unquote

from fedrnc.base.names import clean, loose
from fedrnc.data_prep.readers.images import is_named_like_an_image

MISSING = "it names no file of the site"
LABEL_STUDIO = re.compile(r".*/data/(upload/\d+/|local-files/\?d=)")
UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # what it puts before a file's name
Parts = tuple[str, ...]


class FileIndex:
    """The files of a site, by their paths from its folder. A table names only these."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root = root.absolute()
        self.by_path: dict[Parts, list[str]] = defaultdict(list)
        self.by_name: dict[Parts, list[tuple[Parts, str]]] = defaultdict(list)
        for file in files:
            parts = _parts(file)
            self.by_path[parts].append(file)
            if is_named_like_an_image(path := Path(parts[-1])):
                names = {
                    path.name,
                    path.stem,
                    _number(path.stem),
                    UPLOADED.sub("", path.name),
                }
                for name in names - {""}:
                    for key in {(name,), (*parts[-2:-1], name)}:
                        self.by_name[key].append((parts[:-1], file))

    def find(self, written: str, base: str, *, by_end: bool) -> str:
        """The file, or a LookupError. `base` is the folder that the table is about.

        The cell is its path, or with `by_end` only ends as that does.
        """
        path = written.replace("\\", "/")
        if LABEL_STUDIO.match(path):
            path = UPLOADED.sub("", unquote(LABEL_STUDIO.sub("", path)))
        elif "://" in path:
            path = unquote(path.partition("?")[0])
        if PurePosixPath(path).is_relative_to(self.root):
            path, base = str(PurePosixPath(path).relative_to(self.root)), ""
        choices = normpath(f"{base}/{path}".lstrip("/")), normpath(path)
        for choice in choices if not path.startswith("/") else ():
            if choice.startswith("../"):
                raise LookupError("it leads outside the site's folder")
            if alike := self.by_path.get(_parts(choice)):
                return self._only([choice] if choice in alike else alike)
        if by_end and (found := self._by_its_end(_parts(normpath(path)), base)):
            return self._only(found)
        if path.startswith("/") or re.match(r"\w+:/", path):
            raise LookupError(
                "it is a full path elsewhere; write it from the task's folder"
            )
        raise LookupError(MISSING)

    def _by_its_end(self, written: Parts, start: str) -> list[str]:
        """Either path ends as the other does. The cell may lack the extension."""
        folders, base = written[:-1], _parts(start) if start else ()
        name = written[-1] if written[-1:] in self.by_name else _number(written[-1])
        found = []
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

    def _only(self, files: list[str]) -> str:
        if files[1:]:
            raise LookupError(
                f"it fits both {files[0]!r} and {files[1]!r}; write its path"
            )
        path = self.root / files[0]
        if path.is_symlink() and not path.resolve().is_relative_to(self.root.resolve()):
            raise LookupError(
                "it is a link to a file outside the site's folder; copy that in, or "
                "link its whole folder"
            )
        return files[0]


def _parts(path: str) -> Parts:
    return tuple(loose(clean(part)) for part in path.split("/"))


def _number(name: str) -> str:
    """A spreadsheet turns the id `0007` into `7` or `7.0`."""
    match = re.fullmatch(r"0*(\d+)(\.0+)?", name)
    return f"#{match[1]}" if match else ""
