"""A picture in its own proportions, within an array of (size, size, 3).

All images of a run have that one shape, so that they are stacked, cached and stored
alike. A square picture is the array itself. Any other has fewer pixels, which lie at
the array's start, and a mark and its shape lie at the end.
"""

import math
import struct

import numpy as np

from fedrnc.maths import Array

CELLS = 16  # along a square picture's side. At 224 pixels, a cell is a DINOv2 patch.
SLACK = 1.06  # how far a picture may be squeezed, if that gains a row of cells
MARK = b"\xff\x00a packed picture\x00\xff"
TAIL = struct.Struct(f"<{len(MARK)}sHH")


def fitted(height: int, width: int, size: int) -> tuple[int, int]:
    """Choose a height and width of whole cells, in about these proportions.

    They have at most `size` squared pixels.
    """
    aspect = max(height, width) / min(height, width)
    if aspect <= SLACK:
        return size, size
    short = max(1, int(CELLS * math.sqrt(SLACK / aspect)))
    cell = size // CELLS
    room = min((3 * size**2 - TAIL.size) // (3 * cell**2), CELLS**2 - 1)
    long = min(round(short * aspect), room // short)
    rows, columns = (short, long) if height < width else (long, short)
    return rows * cell, columns * cell


def pack(picture: Array, size: int) -> Array:
    """Pack a `fitted` uint8 (height, width, 3) into (size, size, 3)."""
    if picture.shape == (size, size, 3):
        return picture
    room = bytes(3 * size**2 - picture.size - TAIL.size)
    content = picture.tobytes() + room + TAIL.pack(MARK, *picture.shape[:2])
    return np.frombuffer(content, np.uint8).reshape(size, size, 3)


def unpack(image: Array) -> Array:
    """Take the picture, (height, width, 3), out of uint8 (size, size, 3)."""
    mark, height, width = TAIL.unpack(image[-1].tobytes()[-TAIL.size :])
    if mark != MARK or not 0 < 3 * height * width < image.size:
        return image
    return image.reshape(-1, 3)[: height * width].reshape(height, width, 3)


def packed_rows(images: Array) -> Array:
    """List the rows of uint8 (samples, size, size, 3) that hold a packed picture."""
    lines = images[:, -1].reshape(len(images), 3 * images.shape[2])
    marks = lines[:, -TAIL.size :][:, : len(MARK)]
    return np.flatnonzero((marks == np.frombuffer(MARK, np.uint8)).all(axis=1))


def by_shape(images: Array) -> list[Array]:
    """The rows of uint8 (samples, size, size, 3), in groups of one picture's shape."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, image in enumerate(images):
        groups.setdefault(unpack(image).shape, []).append(row)
    return [*map(np.array, groups.values())]
