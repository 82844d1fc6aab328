"""Files that survive a crash: arrays with a JSON header, versioned and checksummed."""

import json
import os
import zlib
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from fedrnc.base.errors import UserError
from fedrnc.maths import Arrays, Records

FORMAT = 1
Header = TypeVar("Header", bound=BaseModel)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file, so that a crash or a full disk leaves the old one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(path: Path, header: BaseModel, arrays: Arrays) -> None:
    """Write a safetensors file whose metadata holds the header."""
    arrays, text = in_c_order(arrays), header.model_dump_json()
    metadata = {"format": str(FORMAT), "header": text, "crc32": _crc32(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def in_c_order(arrays: Arrays) -> Arrays:
    """safetensors silently scrambles any other."""
    return {key: np.asarray(value, order="C") for key, value in arrays.items()}


def load(path: Path, header: type[Header]) -> tuple[Header, Arrays]:
    """Read what `save` wrote."""
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if int(metadata["format"]) > FORMAT:
            raise UserError(f"{path} is from a newer FedRNC; upgrade to open it")
        if metadata["crc32"] != _crc32(metadata["header"], arrays):
            raise ValueError("wrong checksum")
        return header.model_validate_json(metadata["header"]), arrays
    except (SafetensorError, KeyError, ValueError) as error:
        raise UserError(
            f"{path} is damaged, or is another kind of file; restore it from a copy"
        ) from error


def _crc32(header: str, arrays: Arrays) -> str:
    crc = zlib.crc32(header.encode())
    for key, value in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([key, value.dtype.name, value.shape]).encode(), crc)
        crc = zlib.crc32(value.reshape(-1).data, crc)
    return f"{crc:08x}"


def pack(records: Records) -> Arrays:
    """Join named records into one set of arrays, as `record/key`."""
    return {f"{name}/{k}": v for name, one in records.items() for k, v in one.items()}


def unpack(arrays: Arrays) -> Records:
    """Undo `pack`."""
    records: Records = {}
    for path, value in arrays.items():
        name, _, key = path.rpartition("/")
        records.setdefault(name, {})[key] = value
    return records
