"""Find the columns of a label table: which names the file, and which the label."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import some
from fedrnc.base.tables import (
    TITLE_LINES,
    Grid,
    NotThatTableError,
    Row,
    heading_of,
    places_of,
    rows_under,
)
from fedrnc.data_prep.readers.grids import HEADLESS, READERS
from fedrnc.settings.sections import Data

FILES = (
    *("file", "filename", "filepath", "path", "image", "imagepath", "imagefile"),
    *("imagename", "img", "photo", "imagefilename", "imgpath", "imgname", "picture"),
    *("location", "imageid", "imgid", "photoid", "idcode", "id", "name"),
)
LABELS = (
    *("label", "class", "classname", "labelname", "labels", "category", "species"),
    *("choice", "choices", "commonname", "scientificname", "speciesname", "breed"),
    *("diagnosis", "dx", "categoryname", "target", "classid", "labelid", "categoryid"),
)
FOLDERS = ("relativepath", "directory", "folder")  # as camera-trap programs have them
SPLITS = ("split", "subset", "set", "partition")
TICKS = {"1": True, "1.0": True, "true": True}
TICKS |= {"0": False, "0.0": False, "false": False, "": False}


class DecisionsError(UserError):
    """A table from the review, which looks like a label table and is none."""


@dataclass
class LabelTable:
    """Each row has `label`, `split`, and a cell under each heading in `files`."""

    rows: list[Row]
    files: list[str]  # the columns that may name the files, the likeliest first
    notices: list[str] = field(default_factory=list)
    headless: bool = False
    plain: bool = True  # whether its headings can hardly mean anything else


def read_label_table(path: Path, data: Data, name: str) -> LabelTable:
    """Read a table that messages call `name`.

    A NotThatTableError means that the file may well be about something else.
    """
    seen: list[str] = []
    for lines in _grids(path):
        for number, header in islice(lines, TITLE_LINES):
            if number == HEADLESS and seen:
                break
            if number == HEADLESS:
                table = _by_column(path, name, header, lines, ["file"], ["label"])
                return replace(table, headless=True)
            files = _among(header, data.file_column, FILES)
            labels = _among(header, data.label_column, LABELS)
            if labels := [label for label in labels if [label] != files]:
                if files := [file for file in files if file != labels[0]]:
                    return _by_column(path, name, header, lines, files, labels)
            elif files and len(others := [*filter(str.strip, header)]) > 1:
                seen = seen or others
                if not data.label_column and (
                    ticked := _one_hot(path, header, lines, files)
                ):
                    return ticked
                break
    if seen:
        wanted = f" {data.label_column!r}" if data.label_column else " that we know"
        raise NotThatTableError(
            f"{name} has no label column{wanted}, only {some(seen, 8)}; name the "
            "right one as data.label-column"
        )
    raise NotThatTableError(
        f"{name} has no header line with the columns {data.file_column or 'file'} and "
        f"{data.label_column or 'label'}; add one, or set data.file-column and "
        "data.label-column"
    )


def _grids(path: Path) -> Iterator[Grid]:
    if path.suffix.lower() not in READERS:
        raise NotThatTableError(
            f"{path} is of a kind that is not read; export it as CSV"
        )
    try:
        yield from READERS[path.suffix.lower()](path)
    except (UserError, OSError) as error:
        raise NotThatTableError(str(error)) from error


def _among(header: list[str], chosen: str, usual: Sequence[str]) -> list[str]:
    """The header's cells with the chosen heading, or else usual ones, best first."""
    cells = {heading_of(cell): cell.strip() for cell in header}
    return [
        cells[key]
        for key in ([heading_of(chosen)] if chosen else usual)
        if key in cells
    ]


def _read(
    path: Path, header: list[str], lines: Grid, files: list[str], others: dict[str, str]
) -> tuple[list[Row], list[str]]:
    """The rows, with `others` under new names, and the ways to a row's file."""
    columns = {f"file {cell}": [heading_of(cell)] for cell in files}
    ways = [*columns]
    columns |= {name: [heading_of(cell)] for name, cell in others.items()}
    columns |= {"folder": [*FOLDERS], "split": [*SPLITS], "decision": ["decision"]}
    places = places_of(path, header, columns)
    rows = [*rows_under(path, header, lines, places)]
    if "folder" in places:
        for _, row in rows:
            row["joined"] = f"{row['folder']}/{row[ways[0]]}".removeprefix("/")
        ways.insert(1, "joined")
    return rows, ways


def _by_column(
    path: Path,
    name: str,
    header: list[str],
    lines: Grid,
    files: list[str],
    labels: list[str],
) -> LabelTable:
    rows, ways = _read(path, header, lines, files, {"label": labels[0]})
    if any(row.get("decision") for _, row in rows):
        raise DecisionsError("it holds decisions; give it to `fedrnc decide`")
    plain = heading_of(files[0]) in FILES[:10] and heading_of(labels[0]) in LABELS[:6]
    table = LabelTable(rows, ways, plain=plain)
    if labels[1:]:
        table.notices.append(
            f"{name} has the columns {' and '.join(map(repr, labels))}, and its labels "
            f"are taken from {labels[0]!r}; to choose, set data.label-column"
        )
    return table


def _one_hot(
    path: Path, header: list[str], lines: Grid, files: list[str]
) -> LabelTable | None:
    """A column of 0 and 1 for each class, if most rows have exactly one 1."""
    cells = [cell.strip() for cell in header if heading_of(cell)]
    cells = [
        c for c in cells if c not in files and heading_of(c) not in FOLDERS + SPLITS
    ]
    try:
        rows, ways = _read(path, header, lines, files, {f"is {c}": c for c in cells})
    except UserError:
        return None
    ticked = [c for c in cells if all(r[f"is {c}"].lower() in TICKS for _, r in rows)]
    counts: Counter[int] = Counter()
    for _, row in rows:
        names = [cell for cell in ticked if TICKS[row[f"is {cell}"].lower()]]
        row["label"] = "|".join(names)
        counts[len(names)] += 1
    if len(ticked) < 2 or counts[1] < 0.75 * len(rows) or not rows:
        return None
    return LabelTable(rows, ways, plain=False)
