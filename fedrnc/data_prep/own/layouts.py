"""The ways in which a folder can give its images their labels.

A layout returns each file's label, or None if the folder is not laid out that way.
"""

from collections.abc import Callable
from pathlib import Path

from fedrnc.data_prep.own.folder_names import TRAIN
from fedrnc.data_prep.own.reader import Labels, Reader
from fedrnc.data_prep.readers.folders import entries, files_below


def tables_among(reader: Reader, inside: list[Path]) -> list[Path]:
    """The label tables, with those that yield to others last."""
    return sorted(filter(reader.table, inside), key=lambda path: yields(reader, path))


def yields(reader: Reader, path: Path) -> bool:
    """Whether a table is likely the source of another, or only goes with it."""
    table = reader.table(path)
    plain = table and (table.plain or table.headless)
    return not plain or path.suffix.lower() in (".xlsx", ".json", ".jsonl")


def by_table(
    reader: Reader, folder: Path, inside: list[Path], task: str
) -> Labels | None:
    """`labels.csv` or the like, beside the images or their folders."""
    labels, first = None, folder
    several = sum(path.is_dir() for path in inside) > 1
    for table in tables_among(reader, inside):
        name, content = reader.name(table), reader.table(table)
        if content and content.headless and several and table.stem.lower() != "labels":
            advice = f"name it labels{table.suffix.lower()}"
            reader.unread[table] = f"to use {name} as the list, {advice}"
        elif labels is not None and yields(reader, table) and not yields(reader, first):
            reader.findings.skip(name, "another table labels this task")
        elif (found := reader.match(table, folder, task)) is not None:
            if labels is not None and found != labels:
                reader.findings.errors.append(
                    f"{name} is a second table for task {task}; keep one"
                )
            labels, first = found, table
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
