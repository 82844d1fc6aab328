"""Describe any Flower message for the site's log, in few bytes and without failing."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)

from fedrnc.base.names import printable
from fedrnc.protocol.wire import HEADER, PACKED, record_size
from fedrnc.site.control.audit import CONTENTS, Contents, Entry, Part

MOST = 100  # letters of a name, shapes of a record, and records from the server
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


def of_message(message: Message) -> Entry:
    content = message.content if message.has_content() else RecordDict()
    text, fields = _header(content), {}
    with suppress(*MALFORMED):
        fields = {k: v for k, v in json.loads(text or "").items() if isinstance(v, str)}
    return Entry(
        way="in",
        message=_short(message.metadata.message_id[:16]),
        type=_short(message.metadata.message_type),
        run=_short(fields.get("run") or str(message.metadata.run_id)),
        phase=_short(fields.get("phase", "")) or None,
        **_parts(content, MOST),
    )


def of_reply(
    asked: Entry,
    reply: RecordDict | Error,
    code: str | None,
    contents: Contents | None = None,
) -> Entry:
    same = asked.model_dump(include={"message", "type", "run", "phase"})
    if isinstance(reply, Error):
        return Entry(way="out", code=code, error=printable(reply.reason or ""), **same)
    return Entry(way="out", code=code, contents=contents, **same, **_parts(reply, None))


def taken_contents(context: Context) -> Contents | None:
    """Take out of a context what the app has said of its reply, if anything."""
    with suppress(*MALFORMED):
        record = context.state.config_records[CONTENTS]
        del context.state[CONTENTS]
        return Contents.model_validate_json(str(record["json"]))
    return None


def _header(content: RecordDict) -> str | None:
    record = content.config_records.get(HEADER, ConfigRecord())
    text = record.get("json")
    return text if len(record) == 1 and isinstance(text, str) else None


def _parts(content: RecordDict, most: int | None) -> dict[str, Any]:
    text = _header(content)
    names = (name for name in content if text is None or name != HEADER)
    return {
        "header": None if text is None else _part(text.encode()),
        "records": {
            _short(name): _record(content[name]) for name in islice(names, most)
        },
    }


def _record(record: ArrayRecord | ConfigRecord | MetricRecord) -> Part:
    """Describe a record by its size, its digest and its arrays' shapes.

    A packed record has the digest of its bytes, and any other has Flower's own.
    """
    shapes = None
    if isinstance(record, ArrayRecord):
        with suppress(*MALFORMED):
            if [*record] == [PACKED]:
                data = record[PACKED].data
                return _part(data, _counted(_packed_shapes(data)))
        shapes = _counted(array.shape for array in record.values())
    return Part(bytes=record_size(record), sha256=record.object_id, shapes=shapes)


def _packed_shapes(data: bytes) -> list[Sequence[int]]:
    """Read the arrays' shapes from a safetensors file.

    It starts with the length of its JSON index.
    """
    index = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return [array["shape"] for key, array in index.items() if key != "__metadata__"]


def _counted(shapes: Iterable[Sequence[int]]) -> dict[str, int]:
    counts = Counter(_short("x".join(map(str, shape))) or "scalar" for shape in shapes)
    listed = Counter(dict(counts.most_common(MOST)))
    return dict(listed + Counter(other=counts.total() - listed.total()))


def _part(data: bytes, shapes: dict[str, int] | None = None) -> Part:
    return Part(bytes=len(data), sha256=hashlib.sha256(data).hexdigest(), shapes=shapes)


def _short(name: str) -> str:
    """Make a name short and printable. Names that differ stay different."""
    if len(name) <= MOST and name.isprintable():
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{printable(name[:MOST])}#{digest[:16]}"
