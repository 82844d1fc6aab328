"""The ways in which a folder can give its images their labels.

A layout returns each file's label, or None if the folder is not laid out that way.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import clean, loose
from fedrnc.base.tables import NotThatTableError
from fedrnc.data_prep.readers.file_index import MISSING, FileIndex
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import entries, files_below
from fedrnc.data_prep.readers.grids import READERS
from fedrnc.data_prep.readers.images import is_image
from fedrnc.data_prep.readers.label_table import (
    DecisionsError,
    LabelTable,
    read_label_table,
)
from fedrnc.settings.sections import Data

Labels = dict[str, str]  # by file, as a path from the site's folder

_PART = r"(?i)(seg_|img_)?{}([ _-]?(\d|set|data|images|imgs|labels))*"
TRAIN = re.compile(_PART.format("train(ing)?"))
TEST = re.compile(_PART.format("(test(ing)?|val(id(ation)?)?|dev|eval)"))
SUBMISSION = re.compile(r"(?i)(sample[ _-]?)?submission.*")
FOR_TESTING = "it is for testing, and is not trained on; data.test takes class folders"


class Reader:
    """What the layouts of one site share. A `begun` task's files may be deleted."""

    def __init__(self, root: Path, data: Data, begun: Collection[str]) -> None:
        self.root, self.data, self.begun = root, data, begun
        self.findings = Findings()
        self.unread: dict[Path, str] = {}  # why each file is not a label table
        self.by_folders: list[Labels] = []  # of the tasks that have no table
        self.broken: set[Path] = set()  # label tables with a fault
        self._settled: set[Path] = set()
        self._tables: dict[Path, LabelTable | None] = {}

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def table(self, path: Path) -> LabelTable | None:
        """The file as a label table, if it is one."""
        if path not in self._tables and path.suffix.lower() in READERS:
            self._tables[path] = None
            try:
                if path.is_file():
                    self._tables[path] = read_label_table(
                        path, self.data, self.name(path)
                    )
            except DecisionsError as error:
                self._settled.add(path)
                self.findings.skip(self.name(path), str(error))
            except NotThatTableError as error:
                self.unread[path] = str(error)
            except UserError as error:
                self._settled.add(path)
                self.broken.add(path)
                self.findings.errors.append(
                    f"{error}, or move it out of the site's folder"
                )
        return self._tables.get(path)

    def is_settled(self, path: Path) -> bool:
        """Whether a file has been used as a table, or left out for a good reason."""
        return path in self._settled

    def without_tests(self, inside: list[Path]) -> list[Path]:
        """A folder's entries, less a test part that lies beside a training part."""
        parts = [path for path in inside if TRAIN.fullmatch(path.stem)]
        split = any(not path.is_dir() or self.holds_a_task(path) for path in parts)
        kept = []
        for path in inside:
            if (
                SUBMISSION.fullmatch(path.stem)
                and not is_image(path)
                and path.is_file()
            ):
                self.findings.skip(self.name(path), "it holds no true labels")
            elif split and TEST.fullmatch(path.stem) and not is_image(path):
                self.findings.skip(self.name(path), FOR_TESTING)
            else:
                kept.append(path)
        self._settled |= {*inside} - {*kept}
        return kept

    def holds_a_task(self, folder: Path) -> bool:
        """Whether it has a table, or else folders and no image."""
        inside = entries(folder)
        deeper = any(map(Path.is_dir, inside)) and not any(map(is_image, inside))
        return deeper or any(map(self.table, inside))

    def match(self, path: Path, base: Path, task: str) -> Labels | None:
        """What a table says of the files in `base`. None if it names none of them."""
        table, name, findings = self.table(path), self.name(path), self.findings
        assert table
        start = self.name(base) if base.is_dir() and base != self.root else ""
        found = [self._files(table, column, start) for column in table.files]
        files, problems = max(found, key=lambda one: len(one[0]))
        if task in self.begun:
            problems = {line: why for line, why in problems.items() if why != MISSING}
        if not (files or table.plain or (task in self.begun and not problems)):
            self.unread[path] = f"{name} names no file; set data.file-column"
            return None
        self._settled.add(path)
        findings.notices += table.notices
        for line, why in problems.items():
            findings.skip(f"line {line[0]} of {name} ({line[1]})", why)
        if not table.rows and task not in self.begun:
            findings.errors.append(
                f"{name} has a header but no line below it; fill it in"
            )
        elif problems and not files:
            (_, cell), why = next(iter(problems.items()))
            findings.errors.append(
                f"no line of {name} names a file that can be used ({cell}: {why})"
            )
        return {file: "|".join(sorted(labels - {""})) for file, labels in files.items()}

    def _files(
        self, table: LabelTable, column: str, start: str
    ) -> tuple[dict[str, set[str]], dict[tuple[int, str], str]]:
        files, problems = defaultdict(set), {}
        for number, row in table.rows:
            try:
                if TEST.fullmatch(row.get("split", "")):
                    raise LookupError(FOR_TESTING)
                files[self._index.find(row[column], start)].add(row["label"])
            except LookupError as reason:
                problems[number, clean(row[column])[:80]] = str(reason)
        return files, problems

    @cached_property
    def _index(self) -> FileIndex:
        return FileIndex(self.root, map(self.name, files_below(self.root)))

    def note_unlisted(self, paths: list[Path], listed: Collection[str]) -> None:
        """Warn of the files at or below these paths that no table labels."""
        for path in paths:
            for file in files_below(path) if path.is_dir() else [path]:
                name = self.name(file)
                if name not in listed and not self._tables.get(file):
                    self.findings.skipped.setdefault(name, "no table gives it a label")


def tables_among(reader: Reader, inside: list[Path]) -> list[Path]:
    """The label tables, with CSV files before their likely sources."""
    kinds = [*READERS]
    return sorted(
        filter(reader.table, inside), key=lambda t: kinds.index(t.suffix.lower())
    )


def is_copy(table: Path) -> bool:
    """Whether a table is of a kind that yields to another on the same files."""
    return table.suffix.lower() in (".xlsx", ".json", ".jsonl")


def by_table(
    reader: Reader, folder: Path, inside: list[Path], task: str
) -> Labels | None:
    """`labels.csv` or the like, beside the images or their folders."""
    labels, several = None, sum(path.is_dir() for path in inside) > 1
    for table in tables_among(reader, inside):
        name = reader.name(table)
        is_list = (content := reader.table(table)) and content.headless
        if is_list and several and loose(table.stem) != "labels":
            advice = f"name it labels{table.suffix.lower()}"
            reader.unread[table] = f"to use {name} as the list, {advice}"
        elif labels is not None and is_copy(table):
            reader.findings.skip(name, "another table labels this task")
        elif (found := reader.match(table, folder, task)) is not None:
            if labels is not None:
                reader.findings.errors.append(
                    f"{name} is a second table for task {task}; keep one"
                )
            labels = found
    if labels is not None:
        reader.note_unlisted(inside, labels)
    return {} if reader.broken.intersection(inside) else labels


def by_split(
    reader: Reader, folder: Path, inside: list[Path], task: str
) -> Labels | None:
    """`train/`, which is laid out like a task itself, and no other folder."""
    match [path for path in inside if path.is_dir()]:
        case [part] if TRAIN.fullmatch(part.name) and reader.holds_a_task(part):
            return read_task(reader, part, task)
    return None


def by_class_folders(
    reader: Reader, folder: Path, inside: list[Path], task: str
) -> Labels:
    """A folder for each class, whose images may lie in further folders."""
    labels: Labels = {}
    for path in inside:
        name = reader.name(path)
        if path.is_dir() and (files := list(files_below(path))):
            labels |= {reader.name(file): path.name for file in files}
            if all(file.parent != path for file in files):
                remark = f"it holds only folders; all images below it are {path.name!r}"
                reader.findings.remarks.append((name, remark))
        elif path.is_dir():
            reader.findings.skip(name, "it is empty")
        else:
            reader.findings.skipped.setdefault(name, stray(path, "a class's"))
    reader.by_folders.append(labels)
    return labels


def stray(path: Path, whose: str) -> str:
    """Why something that is no folder is of no use where a folder should be."""
    if path.is_symlink() and not path.exists():
        return "it is a link to something that is missing"
    return f"it is not in {whose} folder"


LAYOUTS: tuple[Callable[[Reader, Path, list[Path], str], Labels | None], ...] = (
    by_table,
    by_split,
    by_class_folders,
)


def read_task(reader: Reader, folder: Path, task: str) -> Labels:
    """The labels by the first layout that fits the folder."""
    inside = reader.without_tests(entries(folder))
    found = (layout(reader, folder, inside, task) for layout in LAYOUTS)
    return next(labels for labels in found if labels is not None)
