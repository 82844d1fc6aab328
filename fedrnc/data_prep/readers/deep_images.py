"""Decode what Pillow would cut to 8 bits or misread: deep TIFF and PNG.

Each function returns an 8-bit image, not yet upright, or None to leave it to Pillow.
"""

import logging
import math
import struct
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from fedrnc.data_prep.readers.levels import Scale, as_levels, strips
from fedrnc.data_prep.readers.limits import (
    MAX_BYTES,
    UnreadableImageError,
    check_size,
    reserve,
)
from fedrnc.maths import Array

ORIENTATION, NO_DATA = 274, 42113  # TIFF tags
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
NEWER = (33003, 33004, 33005, 34712, 34887, 50001, 50002)  # JPEG 2000 to JPEG XL

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a failure is reported anyway


def first_only(count: int | str, notes: list[str]) -> None:
    notes.append(f"only the first of its {count} pages or channels is used")


def read_tiff(file: BinaryIO, scale: Scale) -> Image.Image | None:
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first  # of the others, previews and masks do not count
        others = (
            other
            for other in tiff.pages[1:1000]
            if not getattr(other, "subfiletype", 0) & 0b101
        )
        if (count := max(1 + sum(1 for _ in others), page.imagedepth)) > 1:
            first_only(count if count < 1000 else "many", scale.notes)
        colours, bands = 3 if page.photometric == RGB else 1, page.samplesperpixel
        alpha = bands == colours + 1 and any(page.extrasamples)
        plain = page.dtype in (np.uint8, bool) and bands == colours + alpha
        plain &= page.dtype == bool or not (
            tiff.is_bigtiff or page.compression in NEWER
        )
        if plain or page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB):
            return None
        assert page.dtype is not None
        pixels = page.imagelength * page.imagewidth
        check_size(math.prod(page.chunks), page.dtype.itemsize)
        reserve(pixels, page.imagedepth * bands * page.dtype.itemsize)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        colours = 3 if bands >= 3 else 1
        if bands > colours + alpha:
            scale.notes.append(
                f"only the first {colours} of its {bands} bands are used"
            )
        no_data = None
        with suppress(TypeError, ValueError):
            no_data = float(page.tags.valueof(NO_DATA))
        narrow = page.dtype.kind == "u" and page.bitspersample < 16
        declared = (0, 2**page.bitspersample - 1) if narrow else None
        levels = scale.levels(values[..., :colours], declared, no_data)
        if page.photometric == WHITE_IS_ZERO:
            levels = 255 - levels
        image = _image(levels, values[..., -1] if alpha else None)
        image.getexif()[ExifTags.Base.Orientation] = int(
            page.tags.valueof(ORIENTATION, 1)
        )
    return image


def read_png(file: BinaryIO, scale: Scale) -> Image.Image | None:
    width, height, depth, kind = struct.unpack(">16xIIBB", file.read(26))
    if depth != 16 or kind == 0:  # Pillow keeps all 16 bits of plain grey
        return None
    import imagecodecs

    reserve(width * height, 8)
    if file.seek(0, 2) > MAX_BYTES:
        raise UnreadableImageError(f"it is over {MAX_BYTES // 10**6} MB")
    file.seek(0)
    values = imagecodecs.png_decode(file.read())
    colours = 3 if values.shape[-1] >= 3 else 1
    alpha = values[..., -1] if values.shape[-1] > colours else None
    image = _image(scale.levels(values[..., :colours]), alpha)
    with Image.open(file, formats=["PNG"]) as header:
        image.info["exif"] = header.info.get("exif", b"")
    return image


def _image(levels: Array, alpha: Array | None = None) -> Image.Image:
    image = Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)
    if alpha is not None:
        opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
        cover = np.empty(alpha.shape, np.uint8)
        for strip in strips(alpha):
            cover[strip] = as_levels(np.nan_to_num(alpha[strip] / np.float32(opaque)))
        image.putalpha(Image.fromarray(cover))
    return image
