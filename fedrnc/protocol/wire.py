"""Put a header and arrays into a Flower message, and take them out with checks."""

import hashlib
import json
from typing import TypeVar

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from pydantic import BaseModel, ValidationError

from fedrnc import maths, storage
from fedrnc.protocol.messages import NoAnswerError, Problem, Silence

HEADER = "header"
MAX_HEADER_BYTES = 2**22
PACKED = "safetensors"
SLACK_BYTES = 256  # for what describes an array
CAUSES: dict[str, Problem | Silence] = {**Problem.__members__, **Silence.__members__}
Header = TypeVar("Header", bound=BaseModel)


def packed(arrays: maths.Arrays) -> ArrayRecord:
    """Pack a record as one array.

    In a deployment, Flower makes several requests for each array.
    """
    data = safetensors.numpy.save(storage.in_c_order(arrays))
    return ArrayRecord({PACKED: Array("uint8", (len(data),), PACKED, data)})


def unpacked(record: ArrayRecord) -> maths.Arrays:
    """Undo `packed`, with the keys in sorted order."""
    return dict(sorted(safetensors.numpy.load(record[PACKED].data).items()))


def array_records(records: maths.Records) -> dict[str, ArrayRecord]:
    """Pack each record as one array, under its own name."""
    return {name: packed(arrays) for name, arrays in records.items()}


def content(header: BaseModel | None, records: dict[str, ArrayRecord]) -> RecordDict:
    """Make a message's content from a header, sent as JSON, and packed records."""
    text = header.model_dump_json() if header else "{}"
    return RecordDict({HEADER: ConfigRecord({"json": text}), **records})


def size(content: RecordDict) -> int:
    """Count the bytes of a message's header and records."""
    return sum(map(record_size, content.values()))


def record_size(record: ArrayRecord | ConfigRecord | MetricRecord) -> int:
    """Count a record's bytes.

    Flower's own count fails on an empty text or list.
    """
    if isinstance(record, ArrayRecord):
        return record.count_bytes()
    return len(record.deflate())


def question(request: RecordDict) -> bytes:
    """A digest of a request's content, without the parts that differ between sites."""
    header = json.loads(str(request.config_records[HEADER]["json"]))
    shared = {
        k: v for k, v in header.items() if k not in ("last_step", "due", "masking")
    }
    for name, record in request.array_records.items():
        shared[f"record {name}"] = hashlib.sha256(record[PACKED].data).hexdigest()
    return hashlib.sha256(json.dumps(shared, sort_keys=True).encode()).digest()


def read_header(message: Message, kind: type[Header]) -> Header:
    """Read and check a message's header. A failed or bad one is a NoAnswerError."""
    if message.has_error():
        cause = CAUSES.get(message.error.reason or "", Problem.OTHER)
        raise NoAnswerError(cause.value, cause)
    record = message.content.config_records.get(HEADER, ConfigRecord())
    text = record.get("json")
    if len(record) != 1 or not isinstance(text, str) or len(text) > MAX_HEADER_BYTES:
        raise NoAnswerError("its header is missing or too large")
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        raise NoAnswerError("its header holds a value that is not valid") from error


def read_records(content: RecordDict) -> maths.Records:
    """Unpack all records without checks. For a site's reply, use `read_checked`."""
    return {name: unpacked(record) for name, record in content.array_records.items()}


def read_checked(
    content: RecordDict, expected: maths.Records, ragged: bool = False
) -> maths.Records:
    """Read exactly the expected records: finite arrays of their shapes and types.

    `ragged` ones may have fewer rows.
    """
    found = content.array_records
    if {*content} != {HEADER, *expected} or {*found} != {*expected}:
        raise NoAnswerError("it holds other records than the method declares")
    return {
        name: _read_record(found[name], template, ragged, name)
        for name, template in expected.items()
    }


def _read_record(
    record: ArrayRecord, template: maths.Arrays, ragged: bool, name: str
) -> maths.Arrays:
    room = sum(like.nbytes + len(key) + SLACK_BYTES for key, like in template.items())
    if record.count_bytes() > room + SLACK_BYTES:
        raise NoAnswerError(f"its {name} are too large")
    try:
        arrays = unpacked(record)
    except Exception as error:  # there are many ways to refuse a stranger's bytes
        raise NoAnswerError(f"its {name} cannot be decoded") from error
    if len(record) > 1 or {*arrays} != {*template}:
        raise NoAnswerError(f"its {name} have other keys than expected")
    for key, value in arrays.items():
        like = template[key]
        if ragged and like.ndim and value.ndim:
            like = like[: len(value)]
        if (value.shape, value.dtype) != (like.shape, like.dtype):
            raise NoAnswerError(f"its {name} ({key}) have the wrong shape or type")
        if not np.isfinite(value).all():
            raise NoAnswerError(f"its {name} ({key}) are not finite")
    return arrays
