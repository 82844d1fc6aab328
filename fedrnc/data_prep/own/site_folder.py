"""The tasks in a site's own folder.

A task is a folder in one of the layouts, or a table `<task>.csv` at the top. A site of
plain class folders is one task.
"""

from itertools import islice
from pathlib import Path

from fedrnc.base.names import abridged, natural
from fedrnc.data_prep.own import layouts
from fedrnc.data_prep.own.folder_names import TEST, TRAIN, is_any
from fedrnc.data_prep.own.reader import Labels, Reader
from fedrnc.data_prep.own.sidecars import check_folder_labels
from fedrnc.data_prep.readers.folders import entries, files_below
from fedrnc.data_prep.readers.images import is_image
from fedrnc.settings.sections import Data

Tasks = dict[str, Labels]
ONLY_TASK = "1"


def read_tasks(reader: Reader) -> Tasks:
    """The tasks in natural order, each with its files in natural order."""
    top = reader.without_tests(entries(reader.root))
    tasks = _of_tables(reader, top)
    if not tasks and _holds_classes(reader, top):
        tasks[ONLY_TASK] = layouts.by_class_folders(reader, reader.root, top, ONLY_TASK)
    else:
        # Beside tables at the top, a folder may be nothing but their images.
        listed = {file for labels in tasks.values() for file in labels}
        stores = {*tasks, *(file.partition("/")[0] for file in listed)}
        reader.note_unlisted([path for path in top if path.name in stores], listed)
        for path in (path for path in top if path.name not in stores):
            if path.is_dir():
                tasks[path.name] = layouts.read_task(reader, path, path.name)
            elif path.stem not in tasks:
                reason = layouts.stray(path, "a task's")
                reader.findings.skipped.setdefault(reader.name(path), reason)
    for labels in reader.by_folders:
        check_folder_labels(reader, labels)
    return {
        task: {file: labels[file] for file in sorted(labels, key=natural)}
        for task, labels in sorted(tasks.items(), key=lambda task: natural(task[0]))
    }


def _of_tables(reader: Reader, top: list[Path]) -> Tasks:
    tasks: Tasks = {}
    for table in layouts.tables_among(reader, top):
        task = table.stem
        if (labels := reader.match(table, reader.root / task, task)) is None:
            continue
        if layouts.yields(reader, table) and any(
            labels.keys() & one for one in tasks.values()
        ):
            reader.findings.skip(table.name, "another table labels its files")
        elif tasks.setdefault(task, labels) is not labels:
            reader.findings.errors.append(
                f"{table.name} is a second table for task {task}; keep one"
            )
    return tasks


def _holds_classes(reader: Reader, top: list[Path]) -> bool:
    """Whether the folders at the top are classes, and not tasks."""
    classes, tasks = [], []
    for folder in filter(Path.is_dir, top):
        inside = entries(folder)
        # A task may have a stray image, and a class a folder beside its images.
        folders, own = [*filter(Path.is_dir, inside)], sum(map(is_image, inside))
        below = (file for one in folders for file in files_below(one))
        most = (
            own >= 3 if len(folders) == 1 else own > sum(1 for _ in islice(below, own))
        )
        if most and not reader.holds_a_task(folder):
            classes.append(folder.name)
        elif reader.holds_a_task(folder) or folders:
            tasks.append(folder)
    if len(classes) <= len(tasks):
        return False
    if clear := [folder.name for folder in tasks if reader.holds_a_task(folder)]:
        reader.findings.errors.append(
            f"{abridged(classes, 2)} are folders of images, like classes, but "
            f"{clear[0]} looks like a task; if it is one, move the classes into a "
            f"task's folder too, such as {ONLY_TASK}/, or else move its images up"
        )
    return True


def looks_like_sites(root: Path, data: Data) -> bool:
    """Whether a folder is one level too deep for a site, or is named like all sites'.

    Sites of plain class folders are as deep as one site's tasks, so the name decides.
    """
    reader, top = Reader(root, data), entries(root)
    tops = [path for path in top if path.is_dir()]
    if any(map(reader.table, top)) or any(TRAIN.fullmatch(t.name) for t in tops):
        return False
    if root.resolve().name.lower().endswith("sites") and any(
        map(reader.holds_a_task, tops)
    ):
        return True
    insides = (
        inside for inside in map(entries, tops) if not any(map(reader.table, inside))
    )
    seconds = [path for inside in insides for path in inside if path.is_dir()]
    split = all(is_any(p.name, TRAIN, TEST) for p in seconds)
    return not split and 2 * sum(map(reader.holds_a_task, seconds)) > len(seconds)
