"""A table of file and label, whose paths are matched to the files of a site."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from posixpath import normpath

from fedrnc.base.names import loose, tidy
from fedrnc.base.tables import NotThatTableError, Row, read_table, read_text

COLUMNS = {
    "file": (
        *("file", "filename", "filepath", "path"),
        *("image", "imagepath", "imagefile", "imagename", "img", "photo"),
    ),
    "label": ("label", "class", "classname", "labelname", "labels", "category"),
    "decision": ("decision",),
}
MISSING = "does not exist"
LISTED = re.compile(r"(?i)(.+\.(?:jpe?g|png|tiff?|webp|bmp|gif))[\s,;|]+(\d{1,9})")


def is_list(path: Path) -> bool:
    """Whether a text file is a list like Clothing1M's, and not somebody's notes."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file.read(4096).splitlines() if line.strip()]
    return 0 < len(lines) <= 2 * sum(bool(LISTED.fullmatch(line)) for line in lines)


def _read_list(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if match := LISTED.fullmatch(line):
            rows.append((number, {"file": match[1], "label": str(int(match[2]))}))
        elif line:  # it is reported as naming no file
            rows.append((number, {"file": line, "label": ""}))
    return rows


def read_label_table(path: Path) -> list[Row]:
    """Read a CSV table or a `.txt` list. A table of review decisions is refused."""
    if path.suffix.lower() == ".txt":
        return _read_list(path)
    rows = read_table(path, COLUMNS, needed=("file", "label"))
    if any(row["decision"] for _, row in rows):
        raise NotThatTableError(f"{path} holds decisions; give it to `fedrnc decide`")
    return rows


class FileIndex:
    """The files of a site, by their paths from its folder. A table names only these."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root, self.real_root = root.absolute(), root.resolve()
        self.alike: dict[str, list[str]] = defaultdict(list)
        for file in files:
            self.alike[loose(file)].append(file)

    def match(
        self, rows: list[Row], task: str
    ) -> tuple[dict[str, str], dict[int, str]]:
        """Each file's label, and why the other lines are of no use."""
        lines: dict[str, list[Row]] = defaultdict(list)
        labels, problems = {}, {}
        for number, row in rows:
            try:
                lines[self._find(row["file"], task)].append((number, row))
            except LookupError as reason:
                problems[number] = f"{row['file']!r} {reason}"
        for file, found in lines.items():
            names = {tidy(row["label"]) for _, row in found} - {""}
            if len(names) == 1:
                labels[file] = names.pop()
            else:
                problems[found[0][0]] = (
                    f"{file!r} has {'several labels' if names else 'no label'}"
                )
        return labels, problems

    def _find(self, written: str, task: str) -> str:
        """The file that a table means: in the task's folder, or else the site's."""
        path = PurePosixPath(written.replace("\\", "/"))
        if path.is_relative_to(self.root):
            choices = [str(path.relative_to(self.root))]
        elif path.is_absolute() or PureWindowsPath(written).drive:
            raise LookupError(
                "is a full path elsewhere; write it from the task's folder"
            )
        else:
            choices = [normpath(f"{task}/{path}"), normpath(path)]
        for choice in choices:
            alike = self.alike.get(loose(choice), [])
            alike = [choice] if choice in alike else alike
            if len(alike) > 1:
                raise LookupError("fits several files that differ in letter case")
            if alike and (self.root / alike[0]).resolve().is_relative_to(
                self.real_root
            ):
                return alike[0]
            if alike or choice.startswith("../"):
                raise LookupError("is outside the site's folder")
        raise LookupError(MISSING)
