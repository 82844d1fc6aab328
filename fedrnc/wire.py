"""Put a header and arrays into a Flower message, and take them out with checks."""

from typing import TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from pydantic import BaseModel, ValidationError

from fedrnc import maths

HEADER = "header"
MAX_HEADER_BYTES = 2**22
NPY_HEADER_BYTES = 256
Header = TypeVar("Header", bound=BaseModel)


class NoAnswerError(Exception):
    """A reply is missing or unusable. The text says why."""


def array_records(records: maths.Records) -> dict[str, ArrayRecord]:
    return {
        name: ArrayRecord({key: Array(value) for key, value in arrays.items()})
        for name, arrays in records.items()
    }


def content(header: BaseModel | None, records: dict[str, ArrayRecord]) -> RecordDict:
    text = header.model_dump_json() if header else "{}"
    return RecordDict({HEADER: ConfigRecord({"json": text}), **records})


def size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())


def read_header(message: Message, kind: type[Header]) -> Header:
    if message.has_error():
        raise NoAnswerError(message.error.reason)
    record = message.content.config_records.get(HEADER, ConfigRecord())
    text = record.get("json")
    if len(record) != 1 or not isinstance(text, str) or len(text) > MAX_HEADER_BYTES:
        raise NoAnswerError("its header is missing or too large")
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        raise NoAnswerError("its header holds a value that is not valid") from error


def read_records(content: RecordDict) -> maths.Records:
    return {
        name: {key: array.numpy() for key, array in record.items()}
        for name, record in content.array_records.items()
    }


def read_checked(
    content: RecordDict, expected: maths.Records, ragged: bool = False
) -> maths.Records:
    """Read exactly the expected records: finite arrays of their shapes and types.

    `ragged` ones may have fewer rows.
    """
    found = content.array_records
    if {*content} != {HEADER, *expected} or {*found} != {*expected}:
        raise NoAnswerError("it holds other records than the method declares")
    records: maths.Records = {}
    for name, arrays in expected.items():
        if {*found[name]} != {*arrays}:
            raise NoAnswerError(f"its {name} have other keys than expected")
        records[name] = {
            key: _read_array(found[name][key], like, ragged, f"{name} ({key})")
            for key, like in arrays.items()
        }
    return records


def _read_array(
    array: Array, like: maths.Array, ragged: bool, what: str
) -> maths.Array:
    if len(array.data) > like.nbytes + NPY_HEADER_BYTES:
        raise NoAnswerError(f"its {what} are too large")
    try:
        value = array.numpy()
        form = value.shape, value.dtype
        like = like[: len(value)] if ragged else like
    except Exception as error:  # NumPy has many ways to refuse a stranger's bytes
        raise NoAnswerError(f"its {what} cannot be decoded") from error
    if form != (like.shape, like.dtype):
        raise NoAnswerError(f"its {what} have the wrong shape or type")
    if not np.isfinite(value).all():
        raise NoAnswerError(f"its {what} are not finite")
    return value
