"""Stored files whose large arrays lie beside them, so that only changes are written.

The large arrays of `NAME.safetensors` are files in `NAME.parts/`. A save adds the new
ones, replaces the file that lists them, and only then removes those that it lacks.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from fedrnc.maths import Array, Arrays
from fedrnc.storage import files, migrations
from fedrnc.storage.files import Header
from fedrnc.storage.tables import SMALL, Part, Table

INDEX = "%parts"  # no escaped name has such a `%`
Contents = dict[str, Array | Table]


class _Piece(BaseModel):
    file: Annotated[str, Field(pattern="^[0-9a-f]*$")] = ""  # empty if it is small
    shape: tuple[int, ...]


class _Entry(BaseModel):
    dtype: str
    pieces: list[_Piece]
    table: bool


_INDEX = TypeAdapter(dict[str, _Entry])


def parts_folder(path: Path) -> Path:
    """Return the folder of a file's large arrays."""
    return path.with_suffix(".parts")


def save_parted(
    path: Path,
    header: BaseModel,
    contents: Mapping[str, Array | Table],
    whole: Collection[str] = (),
) -> None:
    """Write a private file. The arrays named in `whole` lie in it, however large."""
    folder, arrays, index = parts_folder(path), Arrays(), dict[str, _Entry]()

    def add(name: str, value: Array | Table) -> None:
        if not isinstance(value, Table):
            value = np.asarray(value)
            if name in whole or value.nbytes < SMALL:
                arrays[name] = value
                return
        lazy, pieces = isinstance(value, Table), list[_Piece]()
        table = Table.of(value).compacted(folder)
        for part in table.parts:
            if small := part.values.nbytes < SMALL:
                arrays[f"{name}%part{len(pieces)}"] = part.values
            file = "" if small else part.put(folder).name
            pieces.append(_Piece(file=file, shape=part.values.shape))
        if table.slots is not None:
            add(f"{name}%slots", table.slots)
        index[name] = _Entry(dtype=table.dtype.name, pieces=pieces, table=lazy)

    for name, value in contents.items():
        add(name, value)
    if index:
        arrays[INDEX] = np.frombuffer(_INDEX.dump_json(index), np.uint8)
    names = {piece.file for entry in index.values() for piece in entry.pieces} - {""}
    if names:  # for the links, and for a folder that is new
        files.sync_folder(folder)
        files.sync_folder(folder.parent)
    files.save(path, header, arrays, private=True)
    _sweep(folder, names)


def load_parted(path: Path, header: type[Header]) -> tuple[Header, Contents]:
    """Undo `save_parted`. A table comes back as one, and none of it is read yet."""
    missing = None
    while True:
        version, found, arrays = files.read(path, header)
        try:
            return found, _opened(path, migrations.escape_record_names(version, arrays))
        except FileNotFoundError as error:  # another process may just have saved
            if error.filename == missing:
                raise files.damaged(path, f"since {missing} is missing") from error
            missing = error.filename
        except (LookupError, TypeError, ValueError) as error:
            raise files.damaged(path) from error


def remove_parted(path: Path) -> None:
    """Delete a file with its large arrays, if it is there."""
    path.unlink(missing_ok=True)
    files.sync_folder(path.parent)
    _sweep(parts_folder(path), ())


def _opened(path: Path, arrays: Arrays) -> Contents:
    index = _INDEX.validate_json(arrays.pop(INDEX).tobytes()) if INDEX in arrays else {}
    tables: Contents = {}
    for name, entry in index.items():  # a table's slots come before it
        parts = tuple(
            Part.open(parts_folder(path) / one.file, np.dtype(entry.dtype), one.shape)
            if one.file
            else Part(arrays.pop(f"{name}%part{number}"))
            for number, one in enumerate(entry.pieces)
        )
        slots = tables.pop(f"{name}%slots", arrays.pop(f"{name}%slots", None))
        table = Table(parts, None if slots is None else slots[:])
        tables[name] = table if entry.table else table[:]
    return {**arrays, **tables}


def _sweep(folder: Path, wanted: Collection[str]) -> None:
    with suppress(FileNotFoundError):
        # NFS hides a removed file that is still mapped, and drops it by itself.
        others = [file for file in folder.glob("[!.]*") if file.name not in wanted]
        for file in others:
            file.unlink()
        if others:
            files.sync_folder(folder)
        if not (wanted or any(folder.iterdir())):
            folder.rmdir()
