"""Decode one image, however it was saved, into what the models take."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from fedrnc.data_prep.readers import deep_images
from fedrnc.data_prep.readers.deep_images import UnreadableImageError, check_size
from fedrnc.data_prep.readers.levels import to_levels
from fedrnc.maths import Array, framing
from fedrnc.settings.sections import Frame
from fedrnc.storage.migrations.settings import FORMAT_1_BITS

__all__ = [
    "UnreadableImageError",
    "is_image",
    "opened",
    "read_image",
    "read_whole",
    "to_pixels",
]

FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF"]
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"),
    *(".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif"),
    *(".dcm", ".dicom"),
}
HEIF = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
BLANK = "it comes out blank, or nearly so"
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

Reader = Callable[[BinaryIO, int | None, list[str]], Image.Image | None]

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it starts lower
PngImagePlugin.MAX_TEXT_CHUNK = 2**24  # this also limits a colour profile


def is_image(path: Path) -> bool:
    """Whether a file is named like an image that we read."""
    return path.suffix.lower() in SUFFIXES


def read_image(
    file: Path | BytesIO, frame: Frame, notes: list[str] | None = None
) -> Array:
    """The upright picture as uint8 RGB of (size, size, 3), as `framing` has it.

    What its owner should know of it is added to `notes`.
    """
    notes = [] if notes is None else notes
    with opened(file) as content:
        pixels = _framed_upright(_decoder(frame, notes).decode(content), frame)
    if max(np.ptp(pixels[..., band]) for band in range(3)) < 8 or pixels.max() < 16:
        notes.append(BLANK)
    return framing.pack(pixels, frame.size)


def read_whole(file: Path, frame: Frame) -> Image.Image:
    """The upright picture in its own shape, with at most `frame.size` on a side."""
    with opened(file) as content:
        image = _decoder(frame, []).decode(content)
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
        (whole := image.convert("RGB")).thumbnail((frame.size, frame.size))
    return whole if turn is None else whole.transpose(turn)


def to_pixels(image: Image.Image, frame: Frame) -> Array:
    """As `read_image`, for an image that Pillow has opened or made."""
    name, unread = getattr(image, "filename", ""), getattr(image, "tile", None)
    if name and unread and image.format in ("TIFF", "PNG") and not image.tell():
        return read_image(Path(name), frame)  # Pillow might lose some of its bits
    pixels = _framed_upright(_decoder(frame, []).in_levels(image), frame)
    return framing.pack(pixels, frame.size)


@contextmanager
def opened(file: Path | BytesIO) -> Iterator[BinaryIO]:
    """The bytes of a file that starts as an image does, or an UnreadableImageError."""
    if isinstance(file, Path) and not file.is_file():  # a pipe would block
        broken = file.is_symlink() and not file.exists()
        raise UnreadableImageError(
            "it is a link to something that is missing"
            if broken
            else "it is not a file"
        )
    try:
        # Given a path, Pillow maps the file, and scrambles some TIFFs that it turns.
        with file.open("rb") if isinstance(file, Path) else file as content:
            if _reader_of(content) is None:
                _with_pillow(content)
                content.seek(0)
            yield content
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:
        limit = deep_images.MAX_PIXELS
        raise UnreadableImageError(f"it has more than {limit:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is not an image of a known format") from error
    except Exception as error:  # a decoder fails in many ways on damaged bytes
        reason = " ".join(str(error).split())[:300]
        raise UnreadableImageError(f"it cannot be decoded ({reason})") from error


def _reader_of(content: BinaryIO) -> Reader | None:
    start = content.read(132)
    content.seek(0)
    if start[128:] == b"DICM":
        return deep_images.read_dicom
    if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return deep_images.read_tiff
    return deep_images.read_png if start[:8] == b"\x89PNG\r\n\x1a\n" else None


def _with_pillow(content: BinaryIO) -> Image.Image:
    content.seek(0)
    start, formats = content.read(32), FORMATS
    if start[4:8] == b"ftyp" and start[8:12] in HEIF and b"avif" not in start:
        deep_images.need("pillow_heif", "HEIC")
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats = ["HEIF"]
    image = Image.open(content, formats=formats)
    check_size(image.width * image.height)
    return image


class _Decoder:
    """Decodes to 8 bits without transparency, and notes what the owner should know."""

    def __init__(self, frame: Frame, notes: list[str]) -> None:
        self.size, self.notes = frame.size, notes
        self.bits = frame.bits if isinstance(frame.bits, int) else None

    def decode(self, content: BinaryIO) -> Image.Image:
        reader = _reader_of(content)
        if image := reader and reader(content, self.bits, self.notes):
            return self.in_levels(image)
        return self.by_pillow(content)

    def by_pillow(self, content: BinaryIO) -> Image.Image:
        image = _with_pillow(content)
        if image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(
            image, "is_animated", False
        ):
            deep_images.first_only("several", self.notes)
        image.draft(None, (2 * self.size,) * 2)  # large JPEGs decode much faster
        return self.in_levels(image)

    def in_levels(self, image: Image.Image) -> Image.Image:
        """Bring the image to 8 bits without transparency, and keep its orientation."""
        image.load()  # this turns a TIFF upright already
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if image.mode.startswith("I") or image.mode == "F":
            image = Image.fromarray(self.scaled(image))
        elif image.has_transparency_data:
            image = self.opaque(image.convert("RGBA"))
        else:
            return image
        image.getexif()[ExifTags.Base.Orientation] = orientation
        return image

    def scaled(self, image: Image.Image) -> Array:
        bits = None if image.format == "PPM" else self.bits
        return to_levels(np.asarray(image), self.notes, bits)

    def opaque(self, image: Image.Image) -> Image.Image:
        if 0 < np.asarray(image.getchannel("A")).max() < 250:
            image.putalpha(255)  # with nothing opaque, it is some other band
        return _laid_on("black" if _is_white(image) else "white", image)


class _Format1Decoder(_Decoder):
    """Gives the pixels that a run or model of format 1 was trained on."""

    def decode(self, content: BinaryIO) -> Image.Image:
        with suppress(UnidentifiedImageError):
            return self.by_pillow(content)
        content.seek(0)
        return super().decode(content)

    def scaled(self, image: Image.Image) -> Array:
        values: Array = np.asarray(image)
        if values.itemsize == 2:
            return (values >> 8).astype(np.uint8)
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        levels: Array = np.rint(255 * ((values - values.min()) / (np.ptp(values) or 1)))
        return levels.astype(np.uint8)

    def opaque(self, image: Image.Image) -> Image.Image:
        return _laid_on("white", image)


def _decoder(frame: Frame, notes: list[str]) -> _Decoder:
    return (_Format1Decoder if frame.bits == FORMAT_1_BITS else _Decoder)(frame, notes)


def _laid_on(ground: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def _is_white(image: Image.Image) -> bool:
    """Whether what is drawn would vanish on a white ground."""
    counts = image.convert("L").histogram(mask=image.getchannel("A"))
    return sum(counts[224:]) > 0.95 * sum(counts)


def _framed_upright(image: Image.Image, frame: Frame) -> Array:
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    framed = _framed(image.convert("RGB"), frame)
    return np.asarray(framed if turn is None else framed.transpose(turn))


def _framed(image: Image.Image, frame: Frame) -> Image.Image:
    square, (width, height) = (frame.size, frame.size), image.size
    if frame.crop == "whole":
        height, width = framing.fitted(height, width, frame.size)
        return image.resize((width, height), Image.Resampling.BICUBIC)
    if not frame.crop:
        return image.resize(square, Image.Resampling.BILINEAR)
    side = frame.crop * min(width, height)
    left, top = (width - side) / 2, (height - side) / 2
    box = (left, top, width - left, height - top)
    return image.resize(square, Image.Resampling.BICUBIC, box)
