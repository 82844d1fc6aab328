"""CSV files, as people and spreadsheets write and read them."""

import csv
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import IO

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.storage import write_atomically

MAX_BYTES = 200 * 2**20
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
TITLE_LINES = 50
FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")  # how a cell starts that a spreadsheet runs
REWRITTEN = re.compile(  # what it may take for a number, a date or a truth value
    r"'*(?!(0|[1-9]\d{0,14})$)(true|false|[$€£(.]*\d[\d\W_]*(e[-+]?\d+|[ap]m?)?"
    r"|[\d\W]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\d\W]*"
    r"|\d+\W*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)",
    re.IGNORECASE | re.ASCII,  # so that the review page can use it too
)
FILE_IN_ROW = re.compile(r"\w\.[A-Za-z]{3,4}\s*([,;\t|]|$)")

Row = tuple[int, dict[str, str]]  # a line number, and the cells by column
Grid = Iterator[tuple[int, list[str]]]  # numbered lines of cells


class NotThatTableError(UserError):
    """A file that is not the table in question at all."""


def read_lines(path: Path) -> Iterator[str]:
    """Read at most MAX_BYTES of UTF-8, or of UTF-16 with its byte order mark."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MB; split it")
    with path.open("rb") as start:
        wide = start.read(2) in (BOM_UTF16_LE, BOM_UTF16_BE)
    try:
        with path.open(encoding="utf-16" if wide else "utf-8-sig") as file:
            yield from file
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def csv_grids(path: Path, separators: str = ",;\t|") -> Iterator[Grid]:
    """The file's lines as cells, once for each separator that it might have."""

    def lines(separator: str) -> Grid:
        reader = csv.reader(
            read_lines(path), delimiter=separator, skipinitialspace=True
        )
        try:
            yield from ((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise UserError(
                f"{path} is not valid CSV ({error}); check its quotes"
            ) from error

    return map(lines, separators)


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], needed: Sequence[str]
) -> list[Row]:
    """Read the rows under the first header that has the `needed` columns.

    `columns` gives the headings that each column may have, the best first. The
    separator is the one that makes that line a header.
    """
    if path.suffix.lower() in WORKBOOKS:
        raise NotThatTableError(f"{path} is a workbook; export its sheet as CSV UTF-8")
    for lines in csv_grids(path):
        for _, header in islice(lines, TITLE_LINES):
            places = places_of(path, header, columns)
            if all(name in places for name in needed):
                return [
                    (number, dict.fromkeys(columns, "") | row)
                    for number, row in rows_under(path, header, lines, places)
                ]
    raise NotThatTableError(
        f"{path} has no header line with the columns {' and '.join(needed)}, "
        "separated by commas, semicolons or tabs; add one"
    )


def heading_of(cell: str) -> str:
    """Reduce a header's cell to letters and digits: `File name` becomes `filename`."""
    return re.sub(r"[\W_]", "", loose(cell))


def places_of(
    path: Path, header: list[str], columns: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    """Where in a header each of the `columns` is that it has."""
    headings = [heading_of(cell) for cell in header]
    places = {}
    for name, choices in columns.items():
        if found := next((c for c in choices if c in headings), None):
            if headings.count(found) > 1:
                raise UserError(f"{path} has two columns {found!r}; rename one")
            places[name] = headings.index(found)
    return places


def rows_under(
    path: Path, header: list[str], lines: Grid, places: Mapping[str, int]
) -> Iterator[Row]:
    """The cells at `places` of the lines below a header, unless they are all empty."""
    for number, cells in cells_under(path, header, lines):
        row = {name: cells[i] if i < len(cells) else "" for name, i in places.items()}
        if any(row.values()):
            yield number, row


def cells_under(path: Path, header: list[str], lines: Grid) -> Grid:
    """The lines below a header, each cell as one line of text."""
    header = [cell.strip() for cell in header]
    width = max(i for i, cell in enumerate(header) if cell) + 1
    named: bool | None = None  # R writes a number before each row, under no heading
    for number, written in lines:
        cells = [cell.strip() for cell in written]
        if not any(cells) or cells == header:
            continue
        if named is None:
            named = (
                len(cells) == len(header) + 1
                and cells[0].isdecimal()
                and bool(cells[-1])
            )
        if any("\n" in cell and _swallows_rows(cell, width) for cell in written):
            raise UserError(f"a quote before line {number} of {path} is not closed")
        if any((cells := cells[named:])[width:]):
            raise UserError(
                f"line {number} of {path} has more cells than the header; put quotes "
                "around a value that holds the separator, or in R set row.names=FALSE"
            )
        yield number, [*map(_text, cells[:width])]


def _swallows_rows(cell: str, width: int) -> bool:
    """Whether a cell's further lines are rows of the table, and not its own text."""
    further = [line for line in cell.splitlines()[1:] if line.strip()]
    whole = [line for line in further if max(map(line.count, ",;\t|")) >= width - 1]
    return any(map(FILE_IN_ROW.search, whole)) or (
        whole == further != [] and (len(whole) > 1 or cell.endswith("\n"))
    )


def write_table(
    file: IO[str], header: Sequence[str], rows: Iterable[Sequence[str | float | None]]
) -> None:
    """Write CSV whose cells stay text: an apostrophe goes before what would run."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
            for cell in row
        )


def save_table(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[str | float | None]],
    *,
    private: bool = False,
) -> None:
    """Write a CSV file with a byte order mark, without which Excel misreads UTF-8."""
    write_table(text := StringIO(), header, rows)
    write_atomically(path, text.getvalue().encode("utf-8-sig"), private=private)


def kept_as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would rewrite, like `007`."""
    return f"'{name}" if REWRITTEN.fullmatch(name) and not FORMULA.match(name) else name


def _text(cell: str) -> str:
    if cell.startswith("'") and (FORMULA.match(cell) or REWRITTEN.fullmatch(cell)):
        return cell[1:]
    return " ".join(cell.split()) if "\n" in cell else cell
