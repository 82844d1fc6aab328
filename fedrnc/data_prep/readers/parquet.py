"""Parquet files in the layout of Hugging Face's image data sets."""

import json
import logging
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose, tidy
from fedrnc.data_prep.readers.dataset import LabelledImages, decode
from fedrnc.settings.sections import Frame

log = logging.getLogger(__name__)

IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "labels", "fine_label", "class")


def read_parquet(paths: list[Path], frame: Frame) -> LabelledImages:
    """Read the labelled rows of these files, in order."""
    try:
        count = sum(pq.read_metadata(path).num_rows for path in paths)
        return decode((row for path in paths for row in _rows(path)), count, frame)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"data.path: a Parquet file in {paths[0].parent} is damaged "
            f"({' '.join(str(error).split())}); download it again"
        ) from error


def _rows(path: Path) -> Iterator[tuple[str, BytesIO, str]]:
    file = pq.ParquetFile(path)
    image = _column(path, file.schema_arrow, IMAGE_COLUMNS)
    label = _column(path, file.schema_arrow, LABEL_COLUMNS)
    names = _class_names(file.schema_arrow, label)
    batches = file.iter_batches(1024, columns=[image, label])
    unlabelled = 0
    for number, row in enumerate((r for b in batches for r in b.to_pylist()), 1):
        content, value = row[image], row[label]
        if isinstance(content, dict):
            content = content.get("bytes")
        if isinstance(value, float):  # pandas stores integers with gaps as floats
            value = int(value) if value.is_integer() else None
        if value in (None, -1, ""):
            unlabelled += 1
            continue
        if names and value not in range(len(names)):
            raise UserError(
                f"data.path: row {number} of {path} has the label {value!r}, but the "
                f"file names {len(names)} classes; mend the label or the names"
            )
        if not isinstance(content, bytes | None):
            raise UserError(
                f"data.path: column {image!r} of {path} does not hold image files; "
                "store each file's bytes there, or use class folders"
            )
        name = tidy(names[value] if names else str(value))
        yield f"row {number} of {path}", BytesIO(content or b""), name
    if unlabelled:
        log.warning("Skipped %d rows of %s: they have no label", unlabelled, path)


def _column(path: Path, schema: pa.Schema, wanted: tuple[str, ...]) -> str:
    columns: dict[str, str] = {loose(name): name for name in schema.names}
    for name in wanted:
        if name in columns:
            return columns[name]
    raise UserError(
        f"data.path: {path} has no {wanted[0]!r} column, only "
        f"{', '.join(schema.names)}; rename the right one"
    )


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return list(info.get("features", {}).get(column, {}).get("names", []))
