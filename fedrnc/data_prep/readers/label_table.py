"""Read a file of any kind that may hold labels, as a header and lines of cells."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers import annotations, grids
from fedrnc.data_prep.readers.grids import IMAGE_NAME
from fedrnc.data_prep.tables import (
    TITLE_LINES,
    Grid,
    NotThatTableError,
    cells_under,
    heading_of,
)

TEXTS = (".csv", ".tsv", ".txt", ".lst")
SUFFIXES = (*TEXTS, ".jsonl", ".json", ".xlsx", ".xml")
MAX_LINES = 2_000_000
PLAIN_FILES = (
    *("file", "filename", "filepath", "path", "image", "imagepath", "imagefile"),
    *("imagename", "img", "photo"),
)
VAGUE_FILES = ("location", "id", "name")
FILES = (
    *PLAIN_FILES,
    *("imagefilename", "imgpath", "imgname", "picture", "imageid", "imageindex"),
    *("imgid", "photoid", "idcode", "isicid", *VAGUE_FILES),
)
PLAIN_LABELS = ("label", "class", "classname", "labelname", "labels", "category")
LABELS = (
    *PLAIN_LABELS,
    *("species", "choice", "choices", "commonname", "scientificname", "speciesname"),
    *("breed", "diagnosis", "dx", "findinglabels", "categoryname", "classlabel"),
    *("target", "classid", "labelid", "categoryid"),
)
ADDRESS = re.compile(rf"{IMAGE_NAME.pattern}|/\?\w+=")
Column = str | int  # a heading, or a number from 1
Line = tuple[int, list[str]]


@dataclass
class LabelTable:
    """A table's header and its lines of cells. A list has no `header`."""

    header: list[str]
    lines: list[Line]
    parts: list[Path] = field(default_factory=list)  # other files that went into it

    @cached_property
    def headings(self) -> list[str]:
        """The header's cells, reduced to letters and digits."""
        return [*map(heading_of, self.header)]

    @property
    def is_exported(self) -> bool:
        """Whether `fedrnc labels` wrote it. Its excluded lines have no label."""
        return {"given", "label", "source"} <= {*self.headings}

    @cached_property
    def columns(self) -> list[Column]:
        """Each column, by its heading if it has one."""
        if self.header:
            each = enumerate(zip(self.header, self.headings, strict=True), 1)
            return [cell if heading else n for n, (cell, heading) in each]
        widths = sorted(len(cells) for _, cells in self.lines)
        return [*range(1, widths[len(widths) * 3 // 4] + 1)] if widths else []

    @cached_property
    def paths(self) -> list[Column]:
        """The columns that mostly hold the names or addresses of images."""
        found = []
        for column in self.columns[:50]:
            cells = [*islice(filter(None, self.cells(column)), 100)]
            if 2 * sum(bool(ADDRESS.search(cell)) for cell in cells) > len(cells):
                found.append(column)
        return found

    @property
    def is_plain(self) -> bool:
        """Whether its headings can hardly mean anything but files and their labels."""
        return _has(self.header, PLAIN_FILES, PLAIN_LABELS)

    def places(self, column: Column) -> list[int]:
        """Where the columns are that go by this heading or number."""
        if isinstance(column, str) and column.isdecimal() and column not in self.header:
            column = int(column)
        if isinstance(column, int):
            return [column - 1] if 0 < column <= len(self.columns) else []
        key = heading_of(column)
        alike = [i for i, heading in enumerate(self.headings) if heading == key]
        if len({self.header[i].casefold() for i in alike}) > 1:  # such as A+ and A-
            return [i for i in alike if self.header[i] == column] or alike
        return alike

    def cells(self, column: Column) -> list[str]:
        """A column's cell on each line."""
        place = self.places(column)[0]
        return [cells[place] if place < len(cells) else "" for _, cells in self.lines]

    def joined(self, columns: Iterable[Column], between: str) -> list[str]:
        """On each line, the cells of several columns as one text."""
        rows = zip(*map(self.cells, columns), strict=True)
        return [between.join(filter(None, cells)) for cells in rows]


def read_label_table(path: Path, chosen: Collection[str] = ()) -> LabelTable:
    """Read a file of any kind that may hold labels, as a table.

    `chosen` headings mark a header, as the usual ones do.

    A NotThatTableError means that the file may well be about something else.
    """
    plain, suffix = False, path.suffix.lower()
    try:
        if media := annotations.media_of(path):
            plain = True
            records = annotations.of_camtrap(path, media)
            ways: Iterable[Grid] = [grids.of_json(path, records)]
        elif suffix in (".json", ".jsonl"):
            if plain := annotations.is_coco(content := grids.read_json(path)):
                content = annotations.of_coco(path, content)
            ways = [grids.of_json(path, content)]
        elif suffix == ".xml":
            ways = [grids.of_json(path, annotations.of_cvat(path))]
        else:
            ways = grids.of_workbook(path) if suffix == ".xlsx" else grids.of_text(path)
        header, lines = _header(ways, {*map(heading_of, chosen)})
        plain = _has(header, PLAIN_FILES, PLAIN_LABELS)
        if header:
            lines = cells_under(path, header, lines)
        elif suffix != ".xlsx":
            lines = grids.of_list(path)
        return LabelTable(header, _kept(path, lines), [media] if media else [])
    except (UserError, OSError) as error:
        if plain:
            raise
        raise NotThatTableError(str(error)) from error


def _header(ways: Iterable[Grid], chosen: set[str]) -> tuple[list[str], Grid]:
    """The likeliest header and the lines below it, or no header and all lines."""
    found: dict[int, tuple[list[str], Grid]] = {}
    for lines in ways:
        head = [line for line in islice(lines, TITLE_LINES) if "".join(line[1]).strip()]
        if head:
            found.setdefault(0, ([], chain(head, lines)))
        for i, rank in enumerate(_ranks(head, chosen)):
            header = [cell.strip() for cell in head[i][1]]
            if rank:
                found.setdefault(rank, (header, chain(head[i + 1 :], lines)))
        if 3 in found:
            break
    return found[max(found)] if found else ([], iter(()))


def _ranks(head: list[Line], chosen: set[str]) -> Iterator[int]:
    """How much like a header each line is, from 0 to 3, up to the first image."""
    files, labels = {*FILES, *chosen}, {*LABELS, *chosen}
    for (number, cells), (_, below) in zip(head, [*head[1:], (0, [])], strict=False):
        if any(map(IMAGE_NAME.search, cells)):
            return
        filled = [cell for cell in cells if cell.strip()]
        parted = filled[1:] and not any(mark in "".join(cells) for mark in ",;\t")
        as_wide = len(filled) >= sum(bool(cell.strip()) for cell in below)
        if number == grids.KEYS or _has(cells, files, labels):
            yield 3
        elif parted and as_wide and files.intersection(map(heading_of, cells)):
            yield 2
        else:
            above = len(cells) == len(below) and any(map(IMAGE_NAME.search, below))
            yield bool(parted and above)


def _has(header: list[str], files: Collection[str], labels: Collection[str]) -> bool:
    headings = {*map(heading_of, header)}
    of_files, of_labels = headings.intersection(files), headings.intersection(labels)
    return bool(of_files and of_labels) and len(of_files | of_labels) > 1


def _kept(path: Path, lines: Grid) -> list[Line]:
    """The lines that are not empty. Cells that are alike share their memory."""
    filled = ((n, [*map(sys.intern, cells)]) for n, cells in lines if any(cells))
    if len(kept := [*islice(filled, MAX_LINES + 1)]) > MAX_LINES:
        raise UserError(f"{path} is over the limit of {MAX_LINES:,} lines; split it")
    return kept
