"""Stop where folders' names would pass for labels, and the real ones lie unread."""

import re
from itertools import islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import some
from fedrnc.data_prep.own.layouts import TEST, TRAIN, Labels, Reader
from fedrnc.data_prep.readers.folders import entries
from fedrnc.data_prep.readers.grids import READERS, of_workbook
from fedrnc.data_prep.readers.images import is_image

OPAQUE = (".xls", ".xlsm", ".ods", ".numbers", ".parquet", ".mat", ".ddb")
KINDS = (*READERS, *OPAQUE, ".xml", ".yaml", ".yml", ".arff")
STORE = re.compile(
    r"(?i)(jpe?g|png|raw|all)?[ _-]?"
    r"(images?|imgs?|photos|pics|pictures|data|files|dcim|frames)"
)
PLACE = re.compile(
    r"(?i)(cam|camera|site|station|trap|batch|part)[ _-]?(\d+|[a-z])"
    r"|\d{3}[a-z_]\w{4}|\d{4}-\d\d(-\d\d)?"  # a camera's own folder, or a date
)
ABOUT_LABELS = re.compile(r"(?i)label|annot|class|truth|species")
NOT_READ = "is not read; put a CSV table of file and label in the task's folder"
LOOK_AT = 2**18  # bytes of each file


def check_folder_labels(reader: Reader, labels: Labels) -> None:
    """For a task without a table, look at its class names and the files nearby."""
    images = {file: name for file, name in labels.items() if is_image(Path(file))}
    classes, findings, errors = sorted({*images.values()}), reader.findings, []
    dubious = len(classes) == 1 or any(_is(c, PLACE, STORE) for c in classes)
    for path in _sidecars(reader, images):
        if _is_about(path, images):
            name, among_images = reader.name(path), reader.name(path) in labels
            reason = reader.unread.get(path, f"{name} {NOT_READ}")
            if dubious or among_images or ABOUT_LABELS.search(path.name):
                errors.append(
                    f"{reason}. If the folders ({some(classes, 3)}) are the classes, "
                    "move it out of the site's folder"
                )
            else:
                findings.skip(name, f"the folders give the labels; {reason}")
    stores = (STORE, TRAIN, TEST) if classes[1:] else (STORE,)
    if classes and not errors and all(_is(name, *stores) for name in classes):
        errors.append(
            f"the images in {some(classes)} have no labels, since that is hardly the "
            "name of a class; add a table of file and label, or class folders"
        )
    findings.errors += errors[:1]
    if errors:
        labels.clear()


def _is(name: str, *kinds: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(name) for kind in kinds)


def _sidecars(reader: Reader, images: Labels) -> list[Path]:
    """The files that might hold labels, from the site's top down to the images."""
    folders = sorted({parent for file in images for parent in Path(file).parents})
    paths = (path for folder in folders for path in entries(reader.root / folder))
    unused = (
        p for p in paths if p.suffix.lower() in KINDS and not reader.is_settled(p)
    )
    return [*islice(filter(Path.is_file, unused), 200)]


def _is_about(path: Path, images: Labels) -> bool:
    """Whether a file names several of the images, or may do so for all we can see."""
    if path.suffix.lower() in OPAQUE:
        return True
    try:
        if path.suffix.lower() == ".xlsx":
            lines = (line for sheet in of_workbook(path) for _, line in sheet)
            start = " ".join(map(" ".join, islice(lines, 5000))).encode(
                errors="replace"
            )
        else:
            with path.open("rb") as file:
                start = file.read(LOOK_AT).replace(b"\0", b"")
    except (UserError, OSError):
        return True
    stems = (_words(Path(file).stem.encode(errors="replace")) for file in images)
    names = {words[-1] for words in stems if words}
    return len(names & {*_words(start)}) >= min(5, (len(names) + 1) // 2) > 0


def _words(text: bytes) -> list[bytes]:
    return re.findall(rb"[\w-]+", text.lower())
