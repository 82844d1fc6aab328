"""Decode one image, however it was saved, into what the models take."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from fedrnc.maths import Array
from fedrnc.settings.sections import Frame

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")
MAX_PIXELS = 150_000_000
# By EXIF orientation. Pillow's own helper rewrites all tags, and fails on odd ones.
TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it starts lower


class UnreadableImageError(Exception):
    """The message says what is wrong with the file."""


def is_image(path: Path) -> bool:
    """Whether a file is named like an image that we read."""
    return Image.registered_extensions().get(path.suffix.lower()) in FORMATS


def read_image(file: Path | BytesIO, frame: Frame) -> Array:
    """The upright picture as uint8 RGB of (size, size, 3)."""
    with opened(file) as image:
        image.draft(None, (2 * frame.size,) * 2)  # large JPEGs decode much faster
        return to_pixels(image, frame)


@contextmanager
def opened(file: Path | BytesIO) -> Iterator[Image.Image]:
    """An image whose pixels are not read yet. A failure is an UnreadableImageError."""
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    if isinstance(file, Path) and not file.is_file():  # a pipe would block
        raise UnreadableImageError("it is not a file")
    try:
        with Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is not an image of a known format") from error
    except Exception as error:  # a decoder fails in many ways on damaged bytes
        raise UnreadableImageError(f"it cannot be decoded ({error})") from error


def to_pixels(image: Image.Image, frame: Frame) -> Array:
    """Convert any mode to uint8 RGB at (size, size), upright and on white."""
    image.load()  # this turns a TIFF upright already
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):  # these have no fixed range
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        values = (values - values.min()) / (np.ptp(values) or 1)
        image = Image.fromarray(np.rint(255 * values).astype(np.uint8))
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    resized = _framed(image.convert("RGB"), frame)
    return np.asarray(resized if turn is None else resized.transpose(turn))


def _framed(image: Image.Image, frame: Frame) -> Image.Image:
    square, (width, height) = (frame.size, frame.size), image.size
    if not frame.crop:
        return image.resize(square, Image.Resampling.BILINEAR)
    side = frame.crop * min(width, height)
    left, top = (width - side) / 2, (height - side) / 2
    box = (left, top, width - left, height - top)
    return image.resize(square, Image.Resampling.BICUBIC, box)
