"""The tables that guide a benchmark's noise: people's confusions, or their labels."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose, natural
from fedrnc.data_prep.readers.dataset import LabelledImages, indices
from fedrnc.data_prep.tables import heading_of, read_table
from fedrnc.maths import Array

log = logging.getLogger(__name__)

CONFUSIONS = {
    "true_class": ("trueclass", "truelabel", "true"),
    "given_class": ("givenclass", "givenlabel", "given"),
    "count": ("count", "counts"),
}
MAX_SITES = 10_000
CLEAN = ("cleanlabel", "truelabel", "trueclass")
WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]00?)?")  # "1,000" is not taken for 1
EXPONENT = re.compile(r"[0-9](\.[0-9]+)?[eE]\+?0?[0-9]")  # as NumPy saves numbers


def read_confusions(path: Path, classes: list[str]) -> Array:
    """How often each class (row) was given each label (column)."""
    rows = read_table(path, CONFUSIONS, needed=[*CONFUSIONS])
    true, given = (
        _classes([row[column] for _, row in rows], classes)
        for column in ("true_class", "given_class")
    )
    amounts = np.array([_count(path, line, row["count"]) for line, row in rows])
    known = (true >= 0) & (given >= 0)
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (true[known], given[known]), amounts[known])
    np.fill_diagonal(counts, 0)
    if not counts.any():
        raise UserError(
            f"noise.table: {path} counts no confusion between two of the data's "
            f"classes, which have names such as {classes[0]!r}"
        )
    if not known.all():
        log.warning(
            "Skipped %d line(s) of %s, from line %d: the data has no such class",
            np.sum(~known),
            path,
            rows[known.argmin()][0],
        )
    return counts


def _count(path: Path, line: int, text: str) -> int:
    if number := WHOLE_NUMBER.fullmatch(text):
        return int(number[1])
    if EXPONENT.fullmatch(text):
        return round(float(text))
    raise UserError(
        f"line {line} of {path} has the count {text!r}; write a whole number, without "
        "a separator for thousands"
    )


def read_given_labels(path: Path, column: str, train: LabelledImages) -> Array:
    """A label for each training image, in the data set's order."""
    columns = {column: [heading_of(column)], "": CLEAN}
    rows = read_table(path, columns, needed=[column])
    if len(rows) != len(train.labels):
        raise UserError(
            f"noise.table: {path} has {len(rows):,} labels, but the data has "
            f"{len(train.labels):,} training images; give one for each, in their order"
        )
    texts, clean = ([row[name] for _, row in rows] for name in columns)
    given = _classes(texts, train.classes)
    if (given < 0).any():
        line, row = rows[given.argmin()]
        raise UserError(
            f"line {line} of {path} has the label {row[column]!r}; write a class's "
            f"name, or its number from 0 to {len(train.classes) - 1}"
        )
    if any(clean) and (differs := _classes(clean, train.classes) != train.labels).any():
        line, row = rows[differs.argmax()]
        raise UserError(
            f"line {line} of {path} has the clean label {row['']!r}, which is not that "
            "image's class; mend it, or check that the table is not for another order "
            "of images"
        )
    return given


def read_owners(path: Path, column: str, label: str) -> Array:
    """A site's number for each row: one site per value, in their natural order."""
    columns = {label: [heading_of(label)], column: [heading_of(column)]}
    rows = read_table(path, columns, needed=[*columns])
    names = []
    for line, row in rows:
        if not row[column]:
            raise UserError(f"line {line} of {path} has no {column}; fill it in")
        number = WHOLE_NUMBER.fullmatch(row[column])
        names.append(str(int(number[1])) if number else loose(row[column]))
    sites = sorted({*names}, key=natural)
    if not 0 < len(sites) <= MAX_SITES:
        raise UserError(
            f"split.by: the column {column} of {path} has {len(sites):,} different "
            f"values; name one with 1 to {MAX_SITES:,}"
        )
    return indices(names, sites)


def _classes(texts: Sequence[str], classes: list[str]) -> Array:
    """Find the index of the class that each text means.

    It goes by name, or by number if all are numbers and some class's name is not one.
    """
    numbers = [WHOLE_NUMBER.fullmatch(text) for text in texts]
    if all(numbers) and not all(map(str.isdecimal, classes)):
        classes = [str(number) for number in range(len(classes))]
    names = [
        n[1] if n and n[1] in classes else t
        for n, t in zip(numbers, texts, strict=True)
    ]
    names, classes = (
        [name.replace("_", " ") for name in some] for some in (names, classes)
    )
    return indices(names, classes, loosely=True)
