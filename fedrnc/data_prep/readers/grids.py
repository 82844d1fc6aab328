"""Any file that may be a label table, as the grids of cells that it could be."""

import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.images import SUFFIXES
from fedrnc.data_prep.tables import Grid, csv_grids, read_lines, read_text

MAX_BYTES = 50 * 2**20  # of JSON, and of a workbook when it is unpacked
MAX_CELLS = 20_000_000
HEADLESS = -1  # the line number of the header that a list is given
MAX_ROWS = 2**20  # of a sheet, as in Excel
IMAGE = rf".+?\.(?i:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})"
NUMBERED = re.compile(rf"({IMAGE})[\s,;|]+0*(\d{{1,9}})")
NAMED = re.compile(rf'"?({IMAGE})"?(?: *[\t,;|]\s*"?([^\t,;"]*)"?| +([^\s,]+))')


def of_text(path: Path) -> Iterator[Grid]:
    """A table under a header, or else a list of a file and a label on each line."""
    yield from csv_grids(path, ",;\t| ")

    def listed() -> Grid:
        lines = enumerate(map(str.strip, read_lines(path)), 1)
        return ((number, _listed(text[:2000])) for number, text in lines if text)

    fits = [bool(cells[1:]) for _, cells in islice(listed(), 200)]
    # Only a .txt file may have a title. Elsewhere it is a header that we do not know.
    if 0 < len(fits) <= 2 * sum(fits) and (fits[0] or path.suffix.lower() == ".txt"):
        yield chain([(HEADLESS, ["file", "label"])], listed())


def _listed(line: str) -> list[str]:
    match = NUMBERED.fullmatch(line) or NAMED.fullmatch(line)
    return [cell for cell in match.groups() if cell is not None] if match else [line]


def of_json(path: Path) -> Iterator[Grid]:
    """One object on each line, as Hugging Face has it, or one list of objects."""
    _check_bytes(path, path.stat().st_size)
    text = read_text(path)
    try:
        if text.lstrip().startswith("["):
            records = [*enumerate(json.loads(text), 1)]
        else:
            lines = enumerate(text.split("\n"), 1)
            records = [(n, json.loads(line)) for n, line in lines if line.strip()]
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON with an object for each image") from error
    objects = [(n, record) for n, record in records if isinstance(record, dict)]
    header = [*islice({key: None for _, one in objects for key in one}, 100)]
    rows = ((n, [_cell(one.get(key)) for key in header]) for n, one in objects)
    yield _counted(path, iter([(0, header)]), rows)


def of_workbook(path: Path) -> Iterator[Grid]:
    """Each visible sheet, with the values that its formulas last had."""
    import openpyxl

    def lines(sheet: Any) -> Grid:
        sheet.reset_dimensions()  # some programs declare them wrongly
        rows = enumerate(islice(sheet.iter_rows(values_only=True), MAX_ROWS), 1)
        return ((n, [*map(_cell, cells)]) for n, cells in rows)

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_bytes(path, sum(p.file_size for p in zipfile.ZipFile(file).filelist))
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
        return ""  # such as boxes, which are no class
    if isinstance(value, list):
        return "|".join(str(one) for one in value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else " ".join(str(value).splitlines())


def _check_bytes(path: Path, size: int) -> None:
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


READERS: dict[str, Callable[[Path], Iterator[Grid]]] = {
    ".csv": of_text,
    ".tsv": of_text,
    ".txt": of_text,
    ".jsonl": of_json,
    ".json": of_json,
    ".xlsx": of_workbook,
}
