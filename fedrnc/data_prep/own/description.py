"""`fedrnc.toml`, which says how to read a site's folder."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from fedrnc.base.errors import UserError
from fedrnc.base.folders import data_folder
from fedrnc.base.names import did_you_mean
from fedrnc.data_prep.own import patterns
from fedrnc.data_prep.readers.label_table import Column
from fedrnc.data_prep.tables import read_text
from fedrnc.storage import write_atomically

NAME = "fedrnc.toml"
MAX_BYTES = 10 * 2**20
GROWING = ("table", "test", "masks", "ignore", "unlabelled", "keep")
PATIENT_ID = "{PatientID}"  # as a `group`, that of DICOM files
Keys = dict[str, Any]  # a part of a description


def _several(value: Any) -> list[Any]:
    return [one for one in (value if isinstance(value, list) else [value]) if one != ""]


def _texts(value: Any) -> list[Any]:
    return [str(one) if type(one) is int else one for one in _several(value)]


def _column(value: Any) -> Any:
    if isinstance(value, str) or (type(value) is int and value > 0):
        return value
    raise ValueError("give a heading in quotes, or a column's number from 1")


def _fields(pattern: str) -> str:
    if unknown := re.search(r"\{\w+\}", patterns.WILD.sub("", pattern)):
        raise ValueError(f"{unknown[0]} is none of {{task}}, {{class}} and {{group}}")
    return pattern


Pattern = Annotated[str, AfterValidator(patterns.check)]
Paths = Annotated[list[Pattern], BeforeValidator(_texts)]
Layouts = Annotated[
    list[Annotated[Pattern, AfterValidator(_fields)]], BeforeValidator(_texts)
]
Some = Annotated[
    list[Annotated[Column, BeforeValidator(_column)]], BeforeValidator(_several)
]


class Columns(BaseModel):
    """What a table's columns are for. An empty list says that there is none."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-")
    )

    file: Annotated[Some, Field(min_length=1)] | None = None  # joined by slashes
    label: Some | None = None  # joined by spaces
    one_hot: Some | None = None
    group: Some | None = None  # or patterns with {group}
    split: Some | None = None
    leave_out: dict[str, Annotated[list[str], BeforeValidator(_texts)]] | None = None
    boxes: Literal["ignore"] | None = None

    @property
    def keys(self) -> dict[str, Any]:
        """What it says, as the file spells it."""
        return self.model_dump(by_alias=True, exclude_defaults=True)

    @property
    def gives_labels(self) -> bool:
        return bool(self.label or self.one_hot)

    @property
    def named(self) -> list[Column]:
        """Every column that it speaks of."""
        lists = (self.file, self.label, self.one_hot, self.group, self.split)
        columns = [column for one in lists for column in one or ()]
        return [c for c in columns if not is_pattern(c)] + [*(self.leave_out or ())]


class Description(Columns):
    """How to read a site's folder: its images, its tables, and what to leave out.

    Its own columns are those of every table, unless `columns` has others for one.
    """

    images: Layouts = []
    table: Paths = []
    test: Paths = []  # here and in the next three, `@list.txt` is what a list names
    masks: Paths = []
    ignore: Paths = []
    unlabelled: Paths = []  # or labels
    keep: Paths = []  # files or labels that are to be taken as they are
    columns: dict[str, Columns] = {}

    def columns_of(self, table: str) -> Columns:
        """Return the columns that hold for one table."""
        own = self.columns[table].keys if table in self.columns else {}
        shared = self.model_dump(by_alias=True, include={*Columns.model_fields})
        if own.keys() & {"label", "one-hot"}:
            shared |= {"label": None, "one-hot": None}
        return Columns.model_validate(shared | own)

    def with_keys(self, more: Keys) -> Self:
        """Copy it with more keys: lists of files grow, and all else is replaced."""
        keys = self.keys
        for key, value in more.items():
            if key in GROWING:
                value = [*dict.fromkeys([*keys.get(key, ()), *value])]
            elif key == "columns":
                old = keys.get(key, {})
                value = old | {t: old.get(t, {}) | one for t, one in value.items()}
            keys[key] = value
        try:
            return self.model_validate(keys)
        except ValidationError as error:
            name = ascii(error.errors()[0]["input"])[:200]
            raise UserError(f"a description cannot hold {name}; rename it") from error

    def lines(self, beyond: "Description | None" = None) -> list[str]:
        """Write it as TOML with a line for each key, less those that `beyond` has."""
        order = ("images", "table", "file", "label")
        keys = dict.fromkeys(key for key in order if key in self.keys) | self.keys
        known = beyond.lines() if beyond else []
        return [line for line in _lines(keys) if line not in known]


def is_pattern(column: Column) -> bool:
    """Whether a `group` is taken from the files or their paths, and is no column."""
    return "{group}" in str(column) or column == PATIENT_ID


def _lines(keys: Keys, start: str = "") -> Iterator[str]:
    for key, value in keys.items():
        if key == "columns":
            for table, columns in value.items():
                yield from _lines(columns, f"columns.{_toml(table)}.")
        else:
            yield f"{start}{key} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml(key)} = {_toml(one)}" for key, one in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else ""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def elsewhere(root: Path) -> Path:
    """Where the description of a read-only folder lies."""
    return data_folder().joinpath("descriptions", *root.resolve().parts[1:], NAME)


def path_of(root: Path) -> Path:
    """Where a folder's description is, or else where it can be written."""
    own, other = root / NAME, elsewhere(root)
    usable = own.exists() or os.access(root, os.W_OK)
    return own if usable and not other.exists() else other


def load(root: Path) -> Description:
    """The folder's description, which is empty if it has none."""
    if not (path := path_of(root)).exists():
        return Description()
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is no file of up to {MAX_BYTES >> 20} MB")
    try:
        keys = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f"{path} is not valid TOML: {error}; write each key once, with straight "
            'quotes and forward slashes, as in ignore = ["a/b", "*.png"]'
        ) from error
    except UserError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    try:
        return Description.model_validate(
            {key.lower().replace("_", "-"): value for key, value in keys.items()}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        why = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            known = [str(field.alias) for field in Description.model_fields.values()]
            close = did_you_mean(str(fault["loc"][-1]), known)
            why = f"there is no such key{close or '; they are ' + ', '.join(known)}"
        raise UserError(f"{path}: {key}: {why}") from error


def save(root: Path, description: Description) -> Path:
    """Write a folder's description, and keep any earlier one beside it, hidden."""
    path = path_of(root) if os.access(root, os.W_OK) else elsewhere(root)
    if path.exists():
        if load(root) == description:
            return path
        write_atomically(path.with_name(f".{NAME}.old"), path.read_bytes())
    text = "".join(f"{line}\n" for line in description.lines())
    write_atomically(path, text.encode(errors="replace"))
    return path
