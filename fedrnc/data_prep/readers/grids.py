"""Any file that may be a label table, as the grids of cells that it could be."""

import csv
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.images import SUFFIXES
from fedrnc.data_prep.tables import Grid, csv_grids, read_lines, read_text

MAX_BYTES = 50 * 2**20  # of JSON or XML, and of a workbook when it is unpacked
MAX_CELLS = 20_000_000
KEYS = 0  # the line number of the header that JSON's keys make
NESTED = "[]"  # stands for such things as boxes, and is no class
MAX_ROWS = 2**20  # of a sheet, as in Excel
ENDING = rf"\.(?i:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})"
IMAGE_NAME = re.compile(rf"{ENDING}([?&]\S*)?\s*$")
NUMBERED = re.compile(rf"([^\t,;|]+?{ENDING})[\s,;|]+0*(\d{{1,9}})")
SPACED = re.compile(rf'(?:(\d+) +(?=\S+/))?"?(.+?{ENDING})"?(?: +(.*))?')


def of_text(path: Path) -> Iterator[Grid]:
    """The lines as cells, once for each separator."""
    yield from csv_grids(path)
    yield ((n, _unless_words(cells)) for n, cells in next(csv_grids(path, " ")))


def _unless_words(cells: list[str]) -> list[str]:
    """Join a header that was split at spaces again, if it has another separator."""
    other = re.search("[,;\t]", line := " ".join(cells))
    return [line] if other and not any(map(IMAGE_NAME.search, cells)) else cells


def of_list(path: Path) -> Grid:
    """Read a text without a header, in which each line shows its own separator."""
    lines = enumerate(map(str.strip, read_lines(path)), 1)
    return ((n, _listed(text[:2000])) for n, text in lines if text and text[0] != "#")


def _listed(line: str) -> list[str]:
    if numbered := NUMBERED.fullmatch(line):
        return [*numbered.groups()]
    ways = [
        [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
        for separator in "\t,;|"
        if separator in line
    ]
    for cells in ways:
        if cells[1:] and any(map(IMAGE_NAME.search, cells)):
            return cells
    if spaced := SPACED.fullmatch(line):
        return [*filter(None, spaced.groups()[:2]), *(spaced[3] or "").split()]
    return ways[0] if ways else line.split()


def read_json(path: Path) -> Any:
    """A file's one value, or a list of the values on its lines."""
    check_bytes(path, path.stat().st_size)
    text = read_text(path)
    try:
        with suppress(ValueError):
            return json.loads(text)
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON; export it again") from error


def of_json(path: Path, content: Any) -> Grid:
    """Make a grid of JSON: an object for each image, or one from files to labels."""
    if isinstance(content, dict) and any(map(IMAGE_NAME.search, content)):
        content = [
            {"file": file} | (value if isinstance(value, dict) else {"label": value})
            for file, value in content.items()
        ]
    records = enumerate(content if isinstance(content, list) else [content], 1)
    objects = [
        (n, record if isinstance(record, dict) else {"file": record})
        for n, record in records
    ]
    header = [*islice({key: None for _, one in objects for key in one}, 100)]
    rows = ((n, [_cell(one.get(key)) for key in header]) for n, one in objects)
    return _counted(path, iter([(KEYS, header)]), rows)


def of_workbook(path: Path) -> Iterator[Grid]:
    """Each visible sheet, with the values that its formulas last had."""
    import openpyxl

    def lines(sheet: Any) -> Grid:
        sheet.reset_dimensions()  # some programs declare them wrongly
        rows = enumerate(islice(sheet.iter_rows(values_only=True), MAX_ROWS), 1)
        return ((n, [*map(_cell, cells)]) for n, cells in rows)

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            check_bytes(path, sum(p.file_size for p in zipfile.ZipFile(file).filelist))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            shown = (s for s in book.worksheets if s.sheet_state == "visible")
            sheets = [[*_counted(path, lines(sheet))] for sheet in islice(shown, 20)]
    except UserError:
        raise
    except Exception as error:  # there are many ways for its parts to be damaged
        raise UserError(
            f"{path} cannot be read as a workbook; export its sheet as CSV UTF-8"
        ) from error
    return map(iter, sheets)


def _cell(value: Any) -> str:
    if isinstance(value, dict) and [*value] == [
        "choices"
    ]:  # Label Studio's, if several
        value = value["choices"]
    if isinstance(value, dict) or (
        isinstance(value, list) and dict in map(type, value)
    ):
        return NESTED if value else ""
    if isinstance(value, list):
        return "|".join(str(one) for one in value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else " ".join(str(value).splitlines())


def check_bytes(path: Path, size: int) -> None:
    """Refuse a file that would take too much memory to parse."""
    if size > MAX_BYTES:
        raise UserError(
            f"{path} holds over the limit of {MAX_BYTES >> 20} MB; save it as CSV UTF-8"
        )


def _counted(path: Path, *parts: Grid) -> Grid:
    cells = 0
    for number, line in (line for part in parts for line in part):
        if (cells := cells + len(line)) > MAX_CELLS:
            raise UserError(
                f"{path} has over {MAX_CELLS:,} cells; save it as CSV UTF-8"
            )
        yield number, line
