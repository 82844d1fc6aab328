"""Find the columns of a label table: which names the file, and which the label."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.readers.grids import HEADLESS, READERS
from fedrnc.data_prep.tables import (
    TITLE_LINES,
    Grid,
    NotThatTableError,
    Row,
    heading_of,
    places_of,
    rows_under,
)
from fedrnc.settings.sections import Data

FILES = (
    *("file", "filename", "filepath", "path", "image", "imagepath", "imagefile"),
    *("imagename", "img", "photo", "imagefilename", "imgpath", "imgname", "picture"),
    *("location", "imageid", "imageindex", "imgid", "photoid", "idcode", "id", "name"),
)
LABELS = (
    *("label", "class", "classname", "labelname", "labels", "category", "species"),
    *("choice", "choices", "commonname", "scientificname", "speciesname", "breed"),
    *(
        "diagnosis",
        "dx",
        "findinglabels",
        "categoryname",
        "target",
        "classid",
        "labelid",
        "categoryid",
    ),
)
FOLDERS = ("relativepath", "directory", "folder")  # as camera-trap programs have them
SPLITS = ("split", "subset", "set", "partition", "dataset")
FROM_REVIEW = "it is from the review; give any decisions in it to `fedrnc decide`"
TICKS = {"1": True, "1.0": True, "true": True}
TICKS |= {"0": False, "0.0": False, "false": False, "": False}


class DecisionsError(UserError):
    """A table from the review, which looks like a label table and is none."""


@dataclass
class LabelTable:
    """Each row has `label`, `split`, and a cell under each heading in `files`."""

    rows: list[Row]
    files: list[str]  # the columns that may name the files, the likeliest first
    heading: str = ""  # of the label's column, if there is one
    notices: list[str] = field(default_factory=list)
    headless: bool = False
    plain: bool = False  # whether its headings can hardly mean anything else


def read_label_table(path: Path, data: Data, name: str) -> LabelTable:
    """Read a table that messages call `name`.

    A NotThatTableError means that the file may well be about something else.
    """
    seen, plain = list[str](), False
    try:
        for header, lines, headless in _headers(path):
            if {"suggestedlabel", "labelledas"} & {*map(heading_of, header)}:
                raise DecisionsError(FROM_REVIEW)
            if headless and not seen:
                table = _by_column(path, name, header, lines, ["file"], ["label"])
                return replace(table, headless=True)
            files = _among(header, data.file_column, FILES)
            labels = [
                c for c in _among(header, data.label_column, LABELS) if [c] != files
            ]
            files = [cell for cell in files if cell not in labels[:1]]
            if files and labels and not headless:
                plain = (
                    heading_of(files[0]) in FILES[:10]
                    and heading_of(labels[0]) in LABELS[:6]
                )
                table = _by_column(path, name, header, lines, files, labels)
                return replace(table, plain=plain)
            if files and _is_parted(header) and not seen:
                seen = [*filter(str.strip, header)]
                if not data.label_column and (
                    hot := _one_hot(path, header, lines, files)
                ):
                    return hot
    except (UserError, OSError) as error:
        if plain or isinstance(error, DecisionsError):
            raise
        raise NotThatTableError(str(error)) from error
    raise NotThatTableError(f"{name} {_lack(seen, data)}")


def _headers(path: Path) -> Iterator[tuple[list[str], Grid, bool]]:
    """Each line that may be the header, the lines below, and whether it is made up."""
    for lines in READERS[path.suffix.lower()](path):
        for number, header in islice(lines, TITLE_LINES):
            yield header, lines, number == HEADLESS


def _is_parted(header: list[str]) -> bool:
    """Whether a line was split at its own separator."""
    return bool(header[1:]) and not any(mark in "".join(header) for mark in ",;\t")


def _lack(header: list[str], data: Data) -> str:
    if {"annotations", "data"} <= {*header}:
        return "is Label Studio's full export; export JSON-MIN or CSV instead"
    if header:
        wanted = repr(data.label_column) if data.label_column else "that we know"
        return (
            f"has no label column {wanted}, only {abridged(header, 8)}; name the right "
            "one as data.label-column"
        )
    return (
        f"has no header line with the columns {data.file_column or 'file'} and "
        f"{data.label_column or 'label'}; add one, or set data.file-column and "
        "data.label-column"
    )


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
    headings = [*map(heading_of, header)]
    needed = {f"file {files[0]}": files[0]} | others
    places = places_of(path, header, {k: [heading_of(c)] for k, c in needed.items()})
    optional = {f"file {cell}": [heading_of(cell)] for cell in files[1:]}
    optional |= {"folder": [*FOLDERS], "split": [*SPLITS], "decision": ["decision"]}
    for name, choices in optional.items():
        if found := [headings.index(one) for one in choices if one in headings]:
            places[name] = found[0]
    rows = [*rows_under(path, header, lines, places)]
    ways = [f"file {cell}" for cell in files]
    if "folder" in places:
        for _, row in rows:
            row["joined"] = f"{row['folder']}/{row[ways[0]]}".removeprefix("/")
        ways.insert(0, "joined")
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
        raise DecisionsError(FROM_REVIEW)
    table = LabelTable(rows, ways, labels[0])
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
    return LabelTable(rows, ways)
