"""Stop where folders' names would pass for labels, and the real ones lie unread."""

import re
from itertools import islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.own.folder_names import LABELS, PLACE, STORE, TEST, TRAIN, is_any
from fedrnc.data_prep.own.reader import Labels, Reader
from fedrnc.data_prep.readers.folders import entries
from fedrnc.data_prep.readers.grids import READERS, of_workbook
from fedrnc.data_prep.readers.images import is_image

OPAQUE = (".xls", ".xlsm", ".ods", ".numbers", ".parquet", ".mat", ".ddb")
KINDS = (*READERS, *OPAQUE, ".xml", ".yaml", ".yml", ".arff")
TELLING = re.compile(rb"(?i)label|class|species|relativepath")  # in a file's start
NOT_READ = "is not read; put a CSV table of file and label in the task's folder"
LOOK_AT = 2**18  # bytes of each file


def check_folder_labels(reader: Reader, labels: Labels) -> None:
    """For a task without a table, look at its class names and the files nearby."""
    images = {file: name for file, name in labels.items() if is_image(Path(file))}
    classes, findings, errors = sorted({*images.values()}), reader.findings, []
    at_site = {name for task in reader.by_folders for name in task.values()}
    dubious = len(at_site) == 1 or any(is_any(c, PLACE, STORE) for c in classes)
    for path in _sidecars(reader, images):
        name, start = reader.name(path), _start_of(path)
        if start is None or _names_the_images(start, images):
            reason = reader.unread.get(path, f"{name} {NOT_READ}")
            telling = start and (name in labels or TELLING.search(start[:300]))
            if dubious or telling or LABELS.search(path.name):
                errors.append(
                    f"{reason}. If the folders ({abridged(classes, 3)}) are the "
                    "classes, move it out of the site's folder"
                )
            else:
                findings.skip(name, f"the folders give the labels; {reason}")
    stores = (STORE, TRAIN, TEST) if classes[1:] else (STORE,)
    if classes and not errors and all(is_any(name, *stores) for name in classes):
        errors.append(
            f"the images in {abridged(classes)} have no labels, since that is hardly "
            "the name of a class; add a table of file and label, or class folders"
        )
    if errors:
        findings.errors.append(errors[0])
        labels.clear()
    elif classes and all(is_any(name, PLACE) for name in classes):
        findings.notices.append(
            f"the classes {abridged(classes, 3)} are named like cameras or dates; if "
            "they are, add a table of file and label"
        )


def _sidecars(reader: Reader, images: Labels) -> list[Path]:
    """The files that might hold labels, from the site's top down to the images."""
    folders = sorted({parent for file in images for parent in Path(file).parents})
    paths = (path for folder in folders for path in entries(reader.root / folder))
    unused = (
        p for p in paths if p.suffix.lower() in KINDS and not reader.is_settled(p)
    )
    return [*islice(filter(Path.is_file, unused), 200)]


def _start_of(path: Path) -> bytes | None:
    """The text that a file starts with, or None if we cannot see into it."""
    try:
        if path.suffix.lower() == ".xlsx":
            lines = (line for sheet in of_workbook(path) for _, line in sheet)
            return " ".join(map(" ".join, islice(lines, 5000))).encode(errors="replace")
        with path.open("rb") as file:
            start = file.read(LOOK_AT).replace(b"\0", b"")
    except (UserError, OSError):
        return None
    return None if path.suffix.lower() in OPAQUE else start


def _names_the_images(text: bytes, images: Labels) -> bool:
    stems = (_words(Path(file).stem.encode(errors="replace")) for file in images)
    names = {words[-1] for words in stems if words}
    found = names & {*_words(text)}
    plain = sum(not name.isdigit() or len(name) > 2 for name in found)  # any text has 1
    half = (len(names) + 1) // 2
    return half > 0 and (plain >= min(5, half) or len(found) >= min(50, half))


def _words(text: bytes) -> list[bytes]:
    return re.findall(rb"[\w-]+", text.lower())
