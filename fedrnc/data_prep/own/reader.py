"""What the layouts of one site share: its tables, its files, and what was found."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import product
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, clean, loose
from fedrnc.data_prep.own import folder_names
from fedrnc.data_prep.own.folder_names import PLACE, STORE, SUBMISSION, TEST, TRAIN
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
from fedrnc.data_prep.tables import NotThatTableError
from fedrnc.settings.sections import Data

Labels = dict[str, str]  # by file, as a path from the site's folder
FOR_TESTING = "it is for testing, and is not trained on; data.test takes class folders"


class Reader:
    """A `begun` task's files may be deleted. `known` classes have been learned."""

    def __init__(
        self,
        root: Path,
        data: Data,
        begun: Collection[str] = (),
        known: Collection[str] = (),
    ) -> None:
        self.root, self.data, self.begun, self.known = root, data, begun, known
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
            except (UserError, OSError) as error:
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
        split = any(
            self.holds_a_task(p) if p.is_dir() else self.table(p) for p in parts
        )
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
        # One way serves the whole table, or a missing file's line would find another.
        ways = product(table.files, (False, True))
        found = (self._files(table, column, start, by_end) for column, by_end in ways)
        files, problems = first = next(found)
        if not files:
            files, problems = next((one for one in found if one[0]), first)
        if task in self.begun:
            problems = {line: why for line, why in problems.items() if why != MISSING}
        labels = {file: "|".join(sorted(names - {""})) for file, names in files.items()}
        sure = table.plain or table.headless or (task in self.begun and not problems)
        if not (files or sure):
            self.unread[path] = f"{name} names no file; set data.file-column"
            return None
        if not self._outranks_folders(path, labels):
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
        return labels

    def _outranks_folders(self, path: Path, labels: Labels) -> bool:
        """A table may describe images whose classes are their folders. If so, ask."""
        table, name = self.table(path), self.name(path)
        assert table
        folders = {file: clean(Path(file).parent.name) for file in labels}
        names = sorted({*folders.values()} - {""})
        agreeing = sum(loose(labels[file]) == loose(folders[file]) for file in labels)
        if (
            (table.plain and path.suffix.lower() in (".csv", ".tsv"))
            or self.data.label_column
            or folder_names.LABELS.search(path.name)
            or len(names) < 2
            or 2 * agreeing > len(labels)
            or any(folder_names.is_any(one, STORE, PLACE, TRAIN) for one in names)
        ):
            return True
        if not {*names} <= {*self.known}:
            self.findings.errors.append(
                f"it is unclear whether {name} or the folders ({abridged(names, 3)}) "
                f"give the labels; rename it labels{path.suffix} to use it, or move it "
                "out of the site's folder"
            )
        self._settled.add(path)
        self.findings.skip(name, "the folders give the labels")
        return False

    def _files(
        self, table: LabelTable, column: str, start: str, by_end: bool
    ) -> tuple[dict[str, set[str]], dict[tuple[int, str], str]]:
        files, problems = defaultdict(set), {}
        split = any(TRAIN.fullmatch(row.get("split", "")) for _, row in table.rows)
        for number, row in table.rows:
            try:
                if split and TEST.fullmatch(row["split"]):
                    raise LookupError(FOR_TESTING)
                files[self._index.find(row[column], start, by_end=by_end)].add(
                    row["label"]
                )
            except LookupError as reason:
                problems[number, clean(row[column])[:80]] = str(reason)
        return files, problems

    @cached_property
    def _index(self) -> FileIndex:
        """It leaves out the test parts, whose files are often named like the others."""
        files = [*files_below(self.root)]
        folders = {folder for file in files for folder in file.parents}
        split = {
            f.parent
            for f in folders
            if TRAIN.fullmatch(f.name) and f.parent.is_relative_to(self.root)
        }
        tests = {f for f in folders if f.parent in split and TEST.fullmatch(f.name)}
        kept = (
            file for file in files if not (tests and tests.intersection(file.parents))
        )
        return FileIndex(self.root, map(self.name, kept))

    def note_unlisted(self, paths: list[Path], listed: Collection[str]) -> None:
        """Warn of the files at or below these paths that no table labels."""
        for path in paths:
            for file in files_below(path) if path.is_dir() else [path]:
                name = self.name(file)
                if name not in listed and not self._tables.get(file):
                    self.findings.skipped.setdefault(name, "no table gives it a label")
