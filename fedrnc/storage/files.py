"""Files that survive a crash: arrays with a JSON header, versioned and checksummed."""

import errno
import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from fedrnc.base.errors import UserError, naming
from fedrnc.maths import Array, Arrays, Records
from fedrnc.storage import migrations

FORMAT = 3  # CHANGELOG.md lists what each one changed
UNKNOWN = ("extra_forbidden", "literal_error", "model_type")  # a key, or a choice
PARTIAL = ".partial"  # ends the name of a file while it is written
Header = TypeVar("Header", bound=BaseModel)
Value = TypeVar("Value")


def write_atomically(
    path: Path, content: bytes | memoryview, *, private: bool = False
) -> None:
    """Replace a file, so that a crash or a full disk leaves the old one whole."""
    new = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.touch(0o600 if private else 0o666)
        with naming(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for entry in (path, *new):
        sync_folder(entry.parent)


def sync_folder(folder: Path) -> None:
    """Make its renamed, new and deleted entries outlast a power cut."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # on Windows, or in a folder that we may only write to
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as on some network disks
            raise
    finally:
        os.close(descriptor)


def save(
    path: Path, header: BaseModel, arrays: Arrays, *, private: bool = False
) -> None:
    """Write a safetensors file whose metadata holds the header."""
    arrays, text = in_c_order(arrays), header.model_dump_json()
    metadata = {"format": str(FORMAT), "header": text, "crc32": _crc32(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata), private=private)


def in_c_order(arrays: Arrays) -> Arrays:
    """Put arrays in C order. safetensors silently scrambles any other."""
    return {key: np.asarray(value, order="C") for key, value in arrays.items()}


def load(path: Path, header: type[Header]) -> tuple[Header, Arrays]:
    """Read what `save` wrote, in this release or an earlier one."""
    return read(path, header)[1:]


def save_records(
    path: Path, header: BaseModel, records: Records, *, private: bool = False
) -> None:
    """Write named records, as `flattened` names them."""
    save(path, header, flattened(records), private=private)


def flattened(records: Mapping[str, Mapping[str, Value]]) -> dict[str, Value | Array]:
    """Name each array `record/key`, with `%` and `/` escaped in both."""
    arrays: dict[str, Value | Array] = {}
    for name, record in records.items():
        start = _escaped(name)
        arrays |= {f"{start}/{_escaped(key)}": value for key, value in record.items()}
        if not record:
            arrays[start] = np.zeros(0)
    return arrays


def load_records(path: Path, header: type[Header]) -> tuple[Header, Records]:
    """Undo `save_records`."""
    version, found, arrays = read(path, header)
    return found, nested(migrations.escape_record_names(version, arrays))


def nested(arrays: Mapping[str, Value]) -> dict[str, dict[str, Value]]:
    """Undo `flattened`."""
    records: dict[str, dict[str, Value]] = {}
    for full, value in arrays.items():
        name, slash, key = full.rpartition("/")
        record = records.setdefault(unquote(name if slash else key), {})
        if slash:
            record[unquote(key)] = value
    return records


def exists(path: Path, header: type[BaseModel]) -> bool:
    """Tell whether `load` should find a file. If that is unknown, raise an OSError.

    `Path.exists` would have an unreadable file, or a broken link, count as none.
    """
    try:
        migrations.locate(path, _kind(header)).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def earlier_header(path: Path) -> dict[str, Any] | None:
    """Return a file's header as an earlier release wrote it, if one did."""
    with (
        suppress(OSError, SafetensorError, KeyError, ValueError),
        safe_open(path, "np") as file,
    ):
        metadata = file.metadata() or {}
        if int(metadata["format"]) < FORMAT:
            return dict(json.loads(metadata["header"]))
    return None


def damaged(path: Path, how: str = "or is another kind of file") -> UserError:
    """The error for a file that does not hold what its kind must."""
    return UserError(f"{path} is damaged, {how}; restore it from a copy")


def too_new(path: Path, unknown: str) -> UserError:
    """The error for a sound file that holds something which this release lacks."""
    return UserError(
        f"{path} is from a newer FedRNC, which has {unknown}; upgrade to open it"
    )


def _kind(header: type[BaseModel]) -> str:
    return getattr(header, "KIND", "")


def read(path: Path, header: type[Header]) -> tuple[int, Header, Arrays]:
    """Return a file's format, and its header and arrays in today's."""

    def beside(name: str) -> dict[str, Any] | None:
        other = path.with_name(name)
        return json.loads(_checked(other)[1]) if other.exists() else None

    version, text, arrays = _checked(path := migrations.locate(path, _kind(header)))
    try:
        if version < FORMAT:
            fields = json.loads(text)
            migrations.migrate(_kind(header), version, fields, arrays, beside)
            text = json.dumps(fields)
        return version, header.model_validate_json(text), arrays
    except ValidationError as error:
        problems = error.errors()
        if all(problem["type"] in UNKNOWN for problem in problems):
            raise too_new(path, ".".join(map(str, problems[0]["loc"]))) from error
        raise damaged(path) from error
    except (LookupError, ValueError) as error:
        raise damaged(path) from error


def _checked(path: Path) -> tuple[int, str, Arrays]:
    """Return a file's format, header and arrays as they were written."""
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format"])) > FORMAT:
                raise too_new(path, f"format {version}")
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _crc32(metadata["header"], arrays):
            raise damaged(path)
    except (SafetensorError, KeyError, ValueError) as error:
        raise damaged(path) from error
    return version, metadata["header"], arrays


def _escaped(name: object) -> str:
    return str(name).replace("%", "%25").replace("/", "%2F")


def _crc32(header: str, arrays: Arrays) -> str:
    crc = zlib.crc32(header.encode())
    for key, value in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([key, value.dtype.name, value.shape]).encode(), crc)
        crc = zlib.crc32(value.reshape(-1).data, crc)
    return f"{crc:08x}"
