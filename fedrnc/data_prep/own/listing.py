"""All that lies in a site's folder: its files, its tables, and what those name."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.description import NAME
from fedrnc.data_prep.readers.file_index import FileIndex
from fedrnc.data_prep.readers.folders import walk
from fedrnc.data_prep.readers.images import NO_DICOM, SUFFIXES, is_image, patient_of
from fedrnc.data_prep.readers.label_table import Column, LabelTable, read_label_table


class Listing:
    """The files, images and tables in a site's folder.

    Files are named by their paths from `root`, and each is read only once.

    `headings` are those that the description or the settings speak of.
    """

    def __init__(self, root: Path, headings: Collection[str] = ()) -> None:
        self.root, self.headings = root, headings
        files, self.passed = walk(root)
        self.files = [file for file in files if file != NAME]
        self.images = dict.fromkeys(
            f for f in self.files if words.suffix(f) in SUFFIXES or is_image(root / f)
        )
        self.others = dict.fromkeys(f for f in self.files if f not in self.images)
        self._tables: dict[str, LabelTable | UserError] = {}
        self._fits: dict[tuple[Column, ...], list[list[str]]] = {}

    def table(self, name: str) -> LabelTable:
        """The file as a table, or a UserError."""
        if name not in self._tables:
            try:
                path = self.root / name
                listed = name in self.others or name in self.images
                if not (listed and path.is_file()):  # a pipe would block
                    raise UserError(f"{name} is no file in the site's folder")
                self._tables[name] = read_label_table(path, self.headings)
            except UserError as error:
                self._tables[name] = error
        if isinstance(table := self._tables[name], UserError):
            raise table
        return table

    def base_of(self, table: str) -> str:
        """The folder whose images a table is about."""
        base = words.folder(table)
        if not base and (self.root / words.stem(table)).is_dir():
            base = words.stem(table)
        while base not in self._with_images and words.PAPERS.fullmatch(
            base.rpartition("/")[2]
        ):
            base = words.folder(base)
        return base

    def task_of(self, table: str) -> str:
        """Name a table's task like its top folder, or else like the table."""
        return self.base_of(table).partition("/")[0] or words.stem(table)

    def fits(self, table: str, columns: Sequence[Column]) -> list[list[str]]:
        """For each line of a table, the files that these columns may mean."""
        if (key := (table, *columns)) not in self._fits:
            cells, base = self.table(table).joined(columns, "/"), self.base_of(table)
            # One way serves all lines, or that of a missing file would find another.
            by_end = not any(self.index.find(c, base, by_end=False) for c in cells)
            found = {c: self.index.find(c, base, by_end=by_end) for c in {*cells}}
            self._fits[key] = [found[cell] for cell in cells]
        return self._fits[key]

    def listed(self, name: str, aside: Collection[str]) -> set[str]:
        """The images that a list names, in its column that names the most."""
        table, each = self.table(name), []
        for column in table.paths or table.columns[:20]:
            fits = (among(f, aside, tested=True) for f in self.fits(name, [column]))
            files = {fit[0] for fit in fits if len(fit) == 1 and fit[0] in self.images}
            numbers = all(cell.isdecimal() for cell in table.cells(column))
            each.append((bool(files) and not numbers, len(files), files))
        return max(each, key=lambda one: one[:2])[2] if each else set()

    @cached_property
    def patients(self) -> dict[str, str]:
        """The PatientID of each DICOM file that has one, and no mere placeholder."""
        files = (f for f in self.images if words.suffix(f) not in NO_DICOM)
        found = ((file, patient_of(self.root / file)) for file in files)
        return {file: name for file, name in found if not words.NOBODY.fullmatch(name)}

    @cached_property
    def index(self) -> FileIndex:
        return FileIndex(self.root, self.files, self.images)

    @cached_property
    def _with_images(self) -> set[str]:
        """The folders that have an image in or below them."""
        folders = {""}
        for folder in map(words.folder, self.images):
            while folder not in folders:
                folders.add(folder)
                folder = words.folder(folder)
        return folders


def among(files: list[str], aside: Collection[str], *, tested: bool) -> list[str]:
    """Narrow down the files that fit a table's line.

    Of several, only a test line means one that is set aside.
    """
    if len(files) < 2:
        return files
    return [file for file in files[:100] if (file in aside) == tested] or files
