"""From samples of any depth, signed or floating, to the 256 levels that models take.

What is black and what is white follows from `data.bits` and the file's header, never
from an image's values. So one scale holds at every site, and in prediction. The values
only show whether that scale suits a source; if not, `question_on` asks for another.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedrnc.base.names import abridged
from fedrnc.maths import Array
from fedrnc.settings.sections import Bits, ends_of

DEPTHS = (8, 10, 12, 14, 16)
NO_DATA = (-999, -9999, -32767, -32768, -99999)  # as well as what the file declares
FAINT = 1 / 4  # of a scale; 14 bits in a file of 16 fill just less
OVERSHOOT = 1 / 50  # of a scale, as resampling leaves it
SCALED = "scaled: "  # starts the note that holds a `Usage`
ALONE = "its values are scaled from "  # starts the note of a `Format2Scale`
SAMPLE = 2**22  # values that the range is found from
STRIP = 2**20  # values that are worked on at once

Span = tuple[float, float]


class Usage(NamedTuple):
    """The values that an image or a source holds, and the scale that it was given."""

    low: float
    high: float
    black: float
    white: float
    assumed: bool  # or else the user named the scale

    @classmethod
    def parse(cls, note: str) -> "Usage":
        """Read it back from an image's note."""
        low, high, black, white, assumed = map(float, note.removeprefix(SCALED).split())
        return cls(low, high, black, white, bool(assumed))

    @property
    def note(self) -> str:
        """The line that the image cache keeps."""
        return SCALED + " ".join(str(float(number)) for number in self)

    @property
    def exceeds(self) -> bool:
        """Whether values are cut off."""
        slack = OVERSHOOT * (self.white - self.black)
        return self.low < self.black - slack or self.high > self.white + slack

    @property
    def is_faint(self) -> bool:
        """Whether an assumed scale is so wide that another may be meant."""
        filled = (self.high - self.low) / (self.white - self.black)
        return self.assumed and 0 < filled < FAINT

    def __str__(self) -> str:
        return (
            f"values from {self.low:g} to {self.high:g} "
            f"{'exceed' if self.exceeds else 'fill little of'} "
            f"the scale from {self.black:g} to {self.white:g}"
        )


@dataclass
class Scale:
    """Turns deep samples into levels as `data.bits` says, and notes what they held."""

    bits: Bits = "auto"
    notes: list[str] = field(default_factory=list)

    def levels(
        self, values: Array, declared: Span | None = None, no_data: float | None = None
    ) -> Array:
        """Turn (height, width) or (height, width, 3) into uint8 of that shape.

        `declared` is the file's word on black and white. Missing values become black.
        """
        if values.dtype == np.uint8:
            return values
        levels = np.zeros(values.shape, np.uint8)
        if not len(ordered := _typical(values, no_data)):
            return levels
        black, white = self._ends(ordered, values.dtype, declared)
        for strip in strips(values):
            rows = values[strip]
            rows = np.where(_present(rows, no_data), rows.astype(np.float64), black)
            levels[strip] = as_levels((rows - black) / (white - black or 1))
        return levels

    def _ends(self, ordered: Array, kind: np.dtype, declared: Span | None) -> Span:
        if kind == np.int8:
            return -128, 127
        if chosen := ends_of(self.bits):
            return chosen
        low, high = ordered[0], ordered[-1]
        if isinstance(self.bits, int):
            shares = kind.kind == "f" and low >= 0 and high <= 1
            ends: Span = (0, 1 if shares else 2**self.bits - 1)
        else:
            ends = declared or (0, 1 if kind.kind == "f" else 2**16 - 1)
        self.notes.append(Usage(low, high, *ends, self.bits == "auto").note)
        return ends


class Format2Scale(Scale):
    """Scales each image by its own values, as earlier runs and models were trained."""

    def _ends(self, ordered: Array, kind: np.dtype, declared: Span | None) -> Span:
        low, high = ordered[0], ordered[-1]
        if kind == np.int8:
            return -128, 127
        white = self._white(ordered, kind, declared)
        if not white or (self.bits == "auto" and 0 < high - low < white / 8):
            self.notes.append(ALONE + "its own range")
            return low, high
        self.notes.append(
            ALONE + (f"{white.bit_length()} bits" if white > 1 else "0 to 1")
        )
        return 0, white

    def _white(self, ordered: Array, kind: np.dtype, declared: Span | None) -> int:
        low, high = ordered[0], ordered[-1]
        if kind.kind == "f" and low >= 0 and high <= 1:
            return 1
        if isinstance(self.bits, int):
            return int(2**self.bits - 1)
        if low < 0 or high >= 2**16 or (ordered != np.rint(ordered)).any():
            return 0
        if declared and high <= declared[1] < 2**16 - 1:
            return int(declared[1])
        return int(next(2**depth - 1 for depth in DEPTHS if high < 2**depth))


def strips(values: Array) -> Iterator[slice]:
    """Divide an image's rows, so that no copy of it is large."""
    rows = max(STRIP // max(values[0].size, 1), 1)
    return (slice(start, start + rows) for start in range(0, len(values), rows))


def as_levels(shares: Array) -> Array:
    """Turn 0 into black and 1 into white."""
    levels: Array = np.rint(255 * np.clip(shares, 0, 1)).astype(np.uint8)
    return levels


def question_on(usages: Mapping[str, Usage]) -> str | None:
    """Ask for `data.bits`, if these images of one source do not suit their scale."""
    by_scale = defaultdict[tuple[float, ...], list[str]](list)
    for file, usage in usages.items():
        by_scale[usage[2:]].append(file)
    for files in by_scale.values():
        together = _joined([usages[file] for file in files])
        if together.exceeds or together.is_faint:
            files = [file for file in files if usages[file].exceeds] or files
            return (
                f"it is unclear what is black and white in {abridged(files, 1)}: "
                f"{together}; give all sites one scale, in a new run, with "
                + ", or ".join(_choices(_joined([*usages.values()])))
            )
    return None


def _joined(usages: list[Usage]) -> Usage:
    lows, highs = (usage.low for usage in usages), (usage.high for usage in usages)
    return usages[0]._replace(low=min(lows), high=max(highs))


def _choices(source: Usage) -> Iterator[str]:
    low, high = source.low, source.high
    depth = next((depth for depth in DEPTHS if high < 2**depth), None)
    if depth and low >= 0 and high - low >= FAINT * 2**depth:
        yield f"--set data.bits={depth} (or whatever depth the instrument has)"
    digits = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    step = 10.0**-digits
    black, white = math.floor(low / step) * step, (math.floor(high / step) + 1) * step
    ends = "..".join(f"{end:.{max(digits, 0)}f}" for end in (black, white))
    yield f"--set data.bits={ends} to show just the values that are there"


def _typical(values: Array, no_data: float | None) -> Array:
    """Sort a sample of the values, less those that are missing, marks or strays."""
    step = int(np.sqrt(values.size / SAMPLE)) + 1
    sample = values[::step, ::step]
    sample = np.sort(sample[_present(sample, no_data)]).astype(np.float64)
    sample = _without_marks(sample, values.dtype) if len(sample) else sample
    stray = len(sample) // 10_000  # such as hot pixels
    return sample[stray : len(sample) - stray]


def _present(values: Array, no_data: float | None) -> Array:
    present: Array = np.isfinite(values) & ~np.isin(values, NO_DATA)
    if values.dtype.kind == "f" and values.itemsize > 2:
        present &= np.abs(values) < 1e30
    return present if no_data is None else present & (values != no_data)


def _without_marks(ordered: Array, kind: np.dtype) -> Array:
    """Drop a border of zeros or a burnt-in scale bar that lies far from the rest."""
    top = np.iinfo(kind).max if kind.kind in "iu" else np.inf
    rest = ordered[(ordered != 0) & (ordered != top)]
    if 2 * len(rest) < len(ordered) or not (far := 8 * (rest[-1] - rest[0])):
        return ordered
    near: Array = ordered[(ordered >= rest[0] - far) & (ordered <= rest[-1] + far)]
    return near
