"""From samples of any depth, signed or floating, to the 256 levels that models take."""

import numpy as np

from fedrnc.maths import Array

DEPTHS = (8, 10, 12, 14, 16)
NO_DATA = (-999, -9999, -32767, -32768, -99999)  # as well as what the file declares
FAINT = 1 / 8  # of its depth, below which an image is stretched to its own range
SCALED = "its values are scaled from "  # starts the note on how
SAMPLE = 2**22  # values that the range is found from


def to_levels(
    values: Array,
    notes: list[str],
    bits: int | None = None,
    *,
    declared: int | None = None,
    no_data: float | None = None,
) -> Array:
    """Turn (height, width) or (height, width, 3) into uint8 of that shape.

    `bits` is the user's word on what is white, and `declared` the file's. Missing
    values become black.
    """
    if values.dtype == np.uint8:
        return values
    step = int(np.sqrt(values.size / SAMPLE)) + 1
    sample = values[::step, ::step]
    sample = np.sort(sample[_present(sample, no_data)]).astype(np.float64)
    if not len(sample):
        return np.zeros(values.shape, np.uint8)
    sample = _without_marks(sample, values.dtype)
    stray = len(sample) // 10_000  # such as hot pixels
    black, white, how = _range(
        sample[stray : len(sample) - stray], values.dtype, bits, declared
    )
    notes.append(SCALED + how)
    levels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), 256):
        rows = values[start : start + 256]
        rows = np.where(_present(rows, no_data), rows.astype(np.float64), black)
        shares = np.clip((rows - black) / (white - black or 1), 0, 1)
        levels[start : start + 256] = np.rint(255 * shares)
    return levels


def _present(values: Array, no_data: float | None) -> Array:
    present: Array = np.isfinite(values) & ~np.isin(values, NO_DATA)
    if values.dtype.kind == "f" and values.itemsize > 2:
        present &= np.abs(values) < 1e30
    return present if no_data is None else present & (values != no_data)


def _without_marks(ordered: Array, kind: np.dtype) -> Array:
    """Less a border of zeros or a burnt-in scale bar that lies far from the rest."""
    top = np.iinfo(kind).max if kind.kind in "iu" else np.inf
    rest = ordered[(ordered != 0) & (ordered != top)]
    if 2 * len(rest) < len(ordered) or not (far := 8 * (rest[-1] - rest[0])):
        return ordered
    near: Array = ordered[(ordered >= rest[0] - far) & (ordered <= rest[-1] + far)]
    return near


def _range(
    ordered: Array, kind: np.dtype, bits: int | None, declared: int | None
) -> tuple[float, float, str]:
    """What becomes black, what becomes white, and that in words."""
    low, high = ordered[0], ordered[-1]
    if kind == np.int8:
        return -128, 127, "8 bits"
    whole = kind.kind != "f" or bool((ordered == np.rint(ordered)).all())
    if kind.kind == "f" and low >= 0 and high <= 1:
        white, how = 1, "0 to 1"
    elif bits:
        return 0, 2**bits - 1, f"{bits} bits"
    elif whole and low >= 0 and high < 2 ** DEPTHS[-1]:
        depth = next(d for d in DEPTHS if high < 2**d)
        depth = declared if declared and high < 2**declared and declared < 16 else depth
        white, how = 2**depth - 1, f"{depth} bits"
    else:
        return low, high, "its own range"
    if 0 < high - low < FAINT * white and not bits:
        return low, high, "its own range"
    return 0, white, how
