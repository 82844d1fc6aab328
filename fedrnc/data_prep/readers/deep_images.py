"""Decode what Pillow would cut to 8 bits or misread: deep TIFF and PNG, and DICOM.

Each function returns an 8-bit image, not yet upright, or None to leave it to Pillow.
"""

import importlib.util
import logging
import math
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from fedrnc.data_prep.readers.levels import to_levels
from fedrnc.maths import Array

MAX_PIXELS = 150_000_000
MAX_BYTES = 600_000_000  # of one image's samples
ORIENTATION, NO_DATA = 274, 42113  # TIFF tags
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
NEWER = (33003, 33004, 33005, 34712, 34887, 50001, 50002)  # JPEG 2000 to JPEG XL
DEFLATED = "1.2.840.10008.1.2.1.99"

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a failure is reported anyway


class UnreadableImageError(Exception):
    """The message says what is wrong with the file."""


def check_size(pixels: int, bytes_each: int = 1) -> None:
    """Refuse an image by what its header says, before any memory is spent on it."""
    if pixels > MAX_PIXELS:
        raise UnreadableImageError(f"it has more than {MAX_PIXELS:,} pixels")
    if pixels * bytes_each > MAX_BYTES:
        raise UnreadableImageError(f"it takes over {MAX_BYTES // 10**6} MB decoded")


def need(package: str, kind: str) -> None:
    """Say what to install, if a package of the extra `formats` is missing."""
    if importlib.util.find_spec(package) is None:
        raise UnreadableImageError(
            f"{kind} files need the extra `formats`; install it with "
            "pip install pillow-heif pydicom"
        )


def first_only(count: int | str, notes: list[str]) -> None:
    notes.append(f"only the first of its {count} pages or channels is used")


def read_tiff(file: BinaryIO, bits: int | None, notes: list[str]) -> Image.Image | None:
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first  # of the others, previews and masks do not count
        others = (
            other
            for other in tiff.pages[1:1000]
            if not getattr(other, "subfiletype", 0) & 0b101
        )
        if (count := max(1 + sum(1 for _ in others), page.imagedepth)) > 1:
            first_only(count if count < 1000 else "many", notes)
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
        check_size(pixels, page.imagedepth * bands * page.dtype.itemsize)
        check_size(math.prod(page.chunks), page.dtype.itemsize)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        colours = 3 if bands >= 3 else 1
        if bands > colours + alpha:
            notes.append(f"only the first {colours} of its {bands} bands are used")
        no_data = None
        with suppress(TypeError, ValueError):
            no_data = float(page.tags.valueof(NO_DATA))
        declared = page.bitspersample if page.dtype.kind == "u" else None
        levels = to_levels(
            values[..., :colours], notes, bits, declared=declared, no_data=no_data
        )
        if page.photometric == WHITE_IS_ZERO:
            levels = 255 - levels
        image = _image(levels, values[..., -1] if alpha else None)
        image.getexif()[ExifTags.Base.Orientation] = int(
            page.tags.valueof(ORIENTATION, 1)
        )
    return image


def read_png(file: BinaryIO, bits: int | None, notes: list[str]) -> Image.Image | None:
    width, height, depth, kind = struct.unpack(">16xIIBB", file.read(26))
    if depth != 16 or kind == 0:  # Pillow keeps all 16 bits of plain grey
        return None
    import imagecodecs

    check_size(width * height, 8)
    if file.seek(0, 2) > MAX_BYTES:
        raise UnreadableImageError(f"it is over {MAX_BYTES // 10**6} MB")
    file.seek(0)
    values = imagecodecs.png_decode(file.read())
    colours = 3 if values.shape[-1] >= 3 else 1
    alpha = values[..., -1] if values.shape[-1] > colours else None
    image = _image(to_levels(values[..., :colours], notes, bits), alpha)
    with Image.open(file, formats=["PNG"]) as header:
        image.info["exif"] = header.info.get("exif", b"")
    return image


def read_dicom(file: BinaryIO, bits: int | None, notes: list[str]) -> Image.Image:
    """As a viewer shows it: through the file's own window, if it has one."""
    need("pydicom", "DICOM")
    import pydicom
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
    from pydicom.pixels.utils import pixel_array

    if DEFLATED.encode() in file.read(4096):  # it is inflated whole, to any size
        raise UnreadableImageError("it is a deflated DICOM file; save it uncompressed")
    file.seek(0)
    data = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in data:
        raise UnreadableImageError("it is a DICOM file without an image")
    check_size(data.Rows * data.Columns, 8 * data.SamplesPerPixel)
    if (frames := int(data.get("NumberOfFrames") or 1)) > 1:
        first_only(frames, notes)
    file.seek(0)
    try:
        values, kind = pixel_array(file, index=0), data.PhotometricInterpretation
    except RuntimeError as error:
        raise UnreadableImageError(
            f"it is DICOM in {data.file_meta.TransferSyntaxUID.name}, which cannot be "
            "decoded here; pip install python-gdcm may help"
        ) from error
    inverted = kind == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE"
    if kind == "PALETTE COLOR":
        return _image(to_levels(apply_color_lut(values, data), notes))
    if (
        values.ndim == 2
        and data.get("WindowWidth")
        and data.get("WindowCenter") is not None
    ):
        centre, width = (
            _first(data[key].value) for key in ("WindowCenter", "WindowWidth")
        )
        shares = (apply_modality_lut(values, data) - centre) / width + 0.5
        levels = np.rint(255 * np.clip(shares, 0, 1)).astype(np.uint8)
    else:
        padding = data.get("PixelPaddingValue")
        levels = to_levels(
            values, notes, bits, declared=data.BitsStored, no_data=padding
        )
        inverted ^= (data.get("RescaleSlope") or 1) < 0
    return _image(255 - levels if inverted else levels)


def _first(numbers: Any) -> float:
    return float(np.ravel(numbers)[0])


def _image(levels: Array, alpha: Array | None = None) -> Image.Image:
    image = Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)
    if alpha is not None:
        opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
        shares = np.clip(np.nan_to_num(alpha / np.float32(opaque)), 0, 1)
        image.putalpha(Image.fromarray(np.rint(255 * shares).astype(np.uint8)))
    return image
