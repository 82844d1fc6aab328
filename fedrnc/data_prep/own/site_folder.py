"""The layout of a site's own folder: which files, in which task, with which label.

A task is a folder of class folders, or a label table: one inside the task's folder, or
`<task>.csv` at the top. A site of plain class folders is one task.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import natural, some
from fedrnc.base.tables import WORKBOOKS, NotThatTableError
from fedrnc.data_prep.readers.folders import entries, files_below
from fedrnc.data_prep.readers.images import is_image
from fedrnc.data_prep.readers.label_table import (
    MISSING,
    FileIndex,
    is_list,
    read_label_table,
)

Labels = dict[str, str]  # by file, as a path from the site's folder
ONLY_TASK = "1"


@dataclass
class Findings:
    """Errors stop training. Warnings are about what is skipped or merged."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def skip(self, what: str, reason: str) -> None:
        """Add a warning that something is left out, and why."""
        self.warnings.append(f"skipped {what}: {reason}")


class Layout:
    """The table of a `begun` task may name files that have been deleted since."""

    def __init__(self, root: Path, findings: Findings, begun: Collection[str]) -> None:
        self.root, self.findings, self.begun = root, findings, begun
        self.tasks: dict[str, Labels] = {}

    def read(self) -> dict[str, Labels]:
        """The tasks in natural order, each with its files in natural order."""
        top = entries(self.root)
        for table in filter(_is_table, top):
            self._read_table(
                table, table.stem, needed=(self.root / table.stem).is_dir()
            )
        # Beside tables at the top, a folder may be nothing but their images.
        listed = {file for labels in self.tasks.values() for file in labels}
        stores = {*self.tasks, *(file.partition("/")[0] for file in listed)}
        if not self.tasks and self._holds_classes(top):
            self._read_classes(ONLY_TASK, top)
            top = []
        for path in top:
            if path.name in stores:
                self._note_unlisted(path, listed)
            elif path.is_dir():
                self._read_folder(path)
            elif not _is_table(path):
                self.findings.skip(path.name, "it is not in a task's folder")
        return {
            task: {
                file: labels[file]
                for file in sorted(labels, key=natural)
                if self._has_valid_name(file)
            }
            for task, labels in sorted(self.tasks.items(), key=lambda t: natural(t[0]))
        }

    def _read_folder(self, folder: Path) -> None:
        task, inside, findings = folder.name, entries(folder), self.findings
        # Beside several class folders, a table of something else is only a stray file.
        alone = sum(path.is_dir() for path in inside) < 2
        tables = sorted(
            filter(_is_table, inside), key=lambda t: t.suffix.lower() in WORKBOOKS
        )
        for table in tables:
            name = table.name.lower()
            if name.endswith(".txt") and not alone and name != "labels.txt":
                reason = (
                    "the folders give the labels; to use this list, name it labels.txt"
                )
                findings.skip(self._relative(table), reason)
            else:
                self._read_table(table, task, needed=alone and task not in self.tasks)
        if task in self.tasks:
            self._note_unlisted(folder, self.tasks[task])
        else:
            self._read_classes(task, inside)

    def _holds_classes(self, top: list[Path]) -> bool:
        """Whether the folders at the top are classes, and not tasks."""
        classes, tasks, either = [], [], 0
        for folder in filter(Path.is_dir, top):
            inside = entries(folder)
            if _holds_a_task(inside):
                tasks.append(folder.name)
            elif any(map(Path.is_dir, inside)):
                either += 1
            elif any(map(is_image, inside)):
                classes.append(folder.name)
        if tasks and len(classes) > len(tasks) + either:
            self.findings.errors.append(
                f"{some(classes, 2)} are folders of images, like classes, but "
                f"{tasks[0]} looks like a task; if it is one, move the classes into a "
                f"task's folder too, such as {ONLY_TASK}/, or else move its images up"
            )
        return len(classes) > len(tasks) + either

    def _read_classes(self, task: str, inside: list[Path]) -> None:
        labels, findings = self.tasks.setdefault(task, {}), self.findings
        for path in inside:
            if path.is_dir() and (files := list(files_below(path))):
                labels |= {self._relative(file): path.name for file in files}
                if all(file.parent != path for file in files):
                    findings.warnings.append(
                        f"{self._relative(path)} holds only folders; all images below "
                        f"it get the label {path.name!r}"
                    )
            elif not _is_table(path):
                reason = "is empty" if path.is_dir() else "is not in a class's folder"
                findings.skip(self._relative(path), f"it {reason}")

    def _read_table(self, table: Path, task: str, *, needed: bool) -> None:
        findings, name = self.findings, self._relative(table)
        try:
            rows = read_label_table(table)
        except UserError as error:
            if isinstance(error, NotThatTableError) and (
                not needed or task in self.tasks
            ):
                findings.skip(name, str(error))
            else:
                findings.errors.append(f"{error}, or move it out of the site's folder")
                self.tasks.setdefault(task, {})
            return
        if self.tasks.get(task):
            findings.errors.append(
                f"{name} is a second table for task {task}; keep one"
            )
        self.tasks[task], problems = self._index.match(rows, task)
        if task in self.begun:
            problems = {n: p for n, p in problems.items() if not p.endswith(MISSING)}
        for number, problem in sorted(problems.items()):
            findings.skip(f"line {number} of {name}", problem)
        if problems and not self.tasks[task]:
            findings.errors.append(
                f"no line of {name} names a labelled file of the site"
            )

    def _note_unlisted(self, path: Path, listed: Collection[str]) -> None:
        for file in files_below(path) if path.is_dir() else ():
            if not _is_table(file) and (name := self._relative(file)) not in listed:
                self.findings.skip(name, "no table gives it a label")

    def _has_valid_name(self, file: str) -> bool:
        valid = file.encode(errors="replace").decode() == file
        if not valid:
            self.findings.skip(file, "its name is not UTF-8")
        return valid

    @cached_property
    def _index(self) -> FileIndex:
        return FileIndex(self.root, map(self._relative, files_below(self.root)))

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _holds_a_task(inside: list[Path]) -> bool:
    """Whether a folder's entries are a table, or folders and no image."""
    deeper = any(map(Path.is_dir, inside)) and not any(map(is_image, inside))
    return deeper or any(map(_is_table, inside))


def _is_table(path: Path) -> bool:
    if path.suffix.lower() == ".txt":
        return path.is_file() and os.access(path, os.R_OK) and is_list(path)
    return path.suffix.lower() in (".csv", ".tsv", *WORKBOOKS) and path.is_file()


def looks_like_sites(root: Path) -> bool:
    """Whether a folder is one level too deep for a site, or is named like all sites'.

    Sites of plain class folders are as deep as one site's tasks, so the name decides.
    """
    tops = [top for top in entries(root) if top.is_dir()]
    if any(map(_is_table, entries(root))) or not tops:
        return False
    seconds = [
        entries(second)
        for top in tops
        if not any(map(_is_table, entries(top)))
        for second in filter(Path.is_dir, entries(top))
    ]
    tasks = sum(map(_holds_a_task, seconds))
    named = root.resolve().name.lower().endswith("sites") and bool(seconds)
    return named or 2 * tasks > len(seconds)
