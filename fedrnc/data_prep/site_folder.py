"""Read the layout of a site's own folder: which files, in which task, with which label.

A task is a folder of class folders, or a label table: one inside the task's folder, or
`<task>.csv` at the top.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from posixpath import normpath

from fedrnc.data_prep.folders import entries, files_below
from fedrnc.errors import UserError
from fedrnc.names import loose, natural, tidy
from fedrnc.tables import read_table

TABLES = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
COLUMNS = {
    "file": (
        *("file", "filename", "filepath", "path"),
        *("image", "imagepath", "imagefile", "imagename", "img", "photo"),
    ),
    "label": ("label", "class", "classname", "labelname", "labels", "category"),
}

Labels = dict[str, str]  # by file, as a path from the site's folder


@dataclass
class Findings:
    """Errors stop training. Warnings are about what is skipped or merged."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Layout:
    def __init__(self, root: Path, findings: Findings) -> None:
        self.root = root
        self.findings = findings

    def tasks(self) -> dict[str, Labels]:
        """The tasks in natural order, each with its files in natural order."""
        top = entries(self.root)
        tables = {loose(p.stem): p for p in top if _is_table(p)}
        tasks: dict[str, Labels] = {}
        # Beside tables at the top, a folder may be nothing but their images.
        for table in filter(_is_table, top):
            if tables[loose(table.stem)] != table:
                self.findings.errors.append(
                    f"task {table.stem} has two tables; keep one"
                )
            tasks[table.stem] = self._from_table(table, table.stem)
        listed = {
            file.partition("/")[0] for labels in tasks.values() for file in labels
        }
        for path in top:
            if (
                path.is_dir()
                and path.name not in listed
                and loose(path.name) not in tables
            ):
                tasks[path.name] = self._from_folder(path)
            elif path.is_file() and not _is_table(path):
                self._skip(path, "it is not in a task's folder")
        return {
            name: {file: labels[file] for file in sorted(labels, key=natural)}
            for name, labels in sorted(tasks.items(), key=lambda task: natural(task[0]))
        }

    def _from_folder(self, folder: Path) -> Labels:
        inside = entries(folder)
        tables = [path for path in inside if _is_table(path)]
        tables = tables or [path for path in inside if path.suffix.lower() in WORKBOOKS]
        if len(tables) > 1:
            names = " and ".join(table.name for table in tables)
            self.findings.errors.append(
                f"task {folder.name} has {names}; keep one table"
            )
        if tables:
            return self._from_table(tables[0], folder.name)

        labels: Labels = {}
        for path in inside:
            if not path.is_dir():
                self._skip(path, "it is not in a class's folder")
            elif files := list(files_below(path)):
                labels |= {self._relative(file): path.name for file in files}
                if all(file.parent != path for file in files):
                    self.findings.warnings.append(
                        f"{self._relative(path)} holds only folders; all images below "
                        f"it get the label {path.name!r}"
                    )
            else:
                self._skip(path, "the folder is empty")
        return labels

    def _from_table(self, table: Path, task: str) -> Labels:
        try:
            rows = read_table(table, COLUMNS, needed=("file", "label"))
        except UserError as error:
            self.findings.errors.append(str(error))
            return {}
        given: dict[str, list[str]] = defaultdict(list)
        for number, row in rows:
            where = f"line {number} of {self._relative(table)}"
            try:
                given[self._find(row["file"], task)].append(row["label"])
            except LookupError as reason:
                self.findings.warnings.append(
                    f"skipped {where}: {row['file']!r} {reason}"
                )

        labels: Labels = {}
        for file, names in given.items():
            distinct = {tidy(name) for name in names} - {""}
            if len(distinct) == 1:
                labels[file] = max(names)
            else:
                self._skip(
                    file, "it has several labels" if distinct else "it has no label"
                )
        for file in self._files:
            if (
                file.startswith(f"{task}/")
                and file not in given
                and not file.lower().endswith(TABLES + WORKBOOKS)
            ):
                self._skip(file, f"it is not in {table.name}")
        if rows and not labels:
            self.findings.errors.append(
                f"no line of {self._relative(table)} names a labelled file of the site"
            )
        return labels

    def _find(self, written: str, task: str) -> str:
        """The file that a table means: in the task's folder, or else the site's."""
        path = PurePosixPath(written.replace("\\", "/"))
        if path.is_relative_to(self.root.absolute()):
            choices = [str(path.relative_to(self.root.absolute()))]
        elif path.is_absolute() or PureWindowsPath(written).drive:
            raise LookupError(
                "is a full path elsewhere; write it from the task's folder"
            )
        else:
            choices = [normpath(f"{task}/{path}"), normpath(path)]
        for choice in choices:
            alike = (
                [choice]
                if choice in self._files
                else self._alike.get(loose(choice), [])
            )
            if len(alike) > 1:
                raise LookupError("fits several files that differ in letter case")
            if alike and (self.root / alike[0]).resolve().is_relative_to(
                self._real_root
            ):
                return alike[0]
            if alike or choice.startswith("../"):
                raise LookupError("is outside the site's folder")
        raise LookupError("does not exist")

    @cached_property
    def _real_root(self) -> Path:
        return self.root.resolve()

    @cached_property
    def _files(self) -> dict[str, None]:
        return dict.fromkeys(map(self._relative, files_below(self.root)))

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for file in self._files:
            alike[loose(file)].append(file)
        return alike

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _skip(self, path: Path | str, reason: str) -> None:
        name = path if isinstance(path, str) else self._relative(path)
        self.findings.warnings.append(f"skipped {name}: {reason}")


def _is_table(path: Path) -> bool:
    # Excel keeps a lock file `~$name` beside a file that is open.
    return path.suffix.lower() in TABLES and path.is_file() and path.name[:2] != "~$"
