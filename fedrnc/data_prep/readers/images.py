"""Decode one image, however it was saved, into what the models take."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from fedrnc.data_prep.readers import deep_images, limits
from fedrnc.data_prep.readers.levels import STRIP, Format2Scale, Scale
from fedrnc.data_prep.readers.limits import UnreadableImageError
from fedrnc.maths import Array, framing
from fedrnc.settings.sections import Frame
from fedrnc.storage.migrations.settings import FORMAT_1_BITS, unmarked

__all__ = [
    "NO_DICOM",
    "SUFFIXES",
    "UnreadableImageError",
    "is_image",
    "is_named_like_an_image",
    "opened",
    "patient_of",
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
NO_DICOM = SUFFIXES - {".dcm", ".dicom"}
TEXTS = {".txt", ".csv", ".tsv", ".json", ".xml", ".toml", ".yaml", ".yml", ".md"}
SIGNATURES = {
    # Without its preamble, a file starts with a tag of group 2 or 8. Then comes the
    # value's type in two letters, or a short length.
    "DICOM": rb".{128}DICM|[\2\x08]\0.\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "JPEG": rb"\xff\xd8\xff",
}
# The bytes for each pixel that a decoder needs, where that is more than Pillow's own.
COSTLY = {"WEBP": 7, "AVIF": 5, "HEIF": 5}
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

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # it starts lower
# glibc keeps smaller blocks, once freed, for the thread that had them.
Image.core.set_block_size(2**26)  # type: ignore[attr-defined]
PngImagePlugin.MAX_TEXT_CHUNK = 2**24  # this also limits a colour profile


def is_named_like_an_image(name: Path) -> bool:
    """Whether a name ends as those of the images that we read."""
    return name.suffix.lower() in SUFFIXES


def is_image(file: Path) -> bool:
    """Whether a file is an image that we read, by its name or else by its first bytes.

    Scanners name their files `IM0001`, `1.2.840.113619` or `scan.IMA`.
    """
    if is_named_like_an_image(file):
        return True
    if file.suffix.lower() in TEXTS or file.name.upper() == "DICOMDIR":
        return False
    with suppress(OSError, ValueError):
        if file.is_file():  # a pipe would block
            with file.open("rb") as content:
                kind = _kind_of(content)
            # A camera's raw file starts as a TIFF does, and has a suffix that says so.
            return bool(kind) and (kind != "TIFF" or not file.suffix[1:2].isalpha())
    return False


def patient_of(file: Path) -> str:
    """The PatientID of a DICOM file. Any other file, or a damaged one, has none."""
    if file.suffix.lower() in NO_DICOM:
        return ""
    with suppress(UnreadableImageError), opened(file) as content:
        if _kind_of(content) == "DICOM":
            limits.need("pydicom", "DICOM")
            from fedrnc.data_prep.readers import dicom

            return dicom.patient_of(content)
    return ""


def read_image(
    file: Path | BytesIO, frame: Frame, notes: list[str] | None = None
) -> Array:
    """The upright picture as uint8 RGB of (size, size, 3), as `framing` has it.

    What its owner should know of it is added to `notes`.
    """
    notes = [] if notes is None else notes
    with opened(file) as content:
        image = _decoder(frame, notes).decode(content)
        pixels, sides = _framed_upright(image, frame), sorted(image.size)
    if frame.crop not in ("whole", 0) and sides[1] > 2 * sides[0]:
        lost = 1 - float(frame.crop) ** 2 * sides[0] / sides[1]
        notes.append(f"data.crop cuts away {lost:.0%} of it; data.crop=whole keeps all")
    if _is_blank(pixels[::16, ::16]) and _is_blank(pixels):  # a glance mostly tells
        notes.append(BLANK)
    return framing.pack(pixels, frame.size)


def _is_blank(pixels: Array) -> bool:
    low, high = pixels.min(axis=0).min(axis=0), pixels.max(axis=0).max(axis=0)
    return bool(max(high - low) < 8 or max(high) < 16)


def read_whole(file: Path, frame: Frame) -> Image.Image:
    """The upright picture in its own shape, with at most `frame.size` on a side."""
    with opened(file) as content:
        image = _decoder(frame, []).decode(content)
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
        (image := _plain(image)).thumbnail((frame.size, frame.size))
        whole = image.convert("RGB")
    return whole if turn is None else whole.transpose(turn)


def to_pixels(
    image: Image.Image, frame: Frame, notes: list[str] | None = None
) -> Array:
    """As `read_image`, for an image that Pillow has opened or made."""
    name, unread = getattr(image, "filename", ""), getattr(image, "tile", None)
    if name and unread and image.format in ("TIFF", "PNG") and not image.tell():
        return read_image(Path(name), frame, notes)  # Pillow might lose some bits
    decoder = _decoder(frame, [] if notes is None else notes)
    pixels = _framed_upright(decoder.in_levels(image), frame)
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
        with (
            file.open("rb") if isinstance(file, Path) else file as content,
            limits.decoding(),
        ):
            if _kind_of(content) is None:
                _with_pillow(content)
                content.seek(0)
            yield content
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError as error:
        limit = limits.MAX_PIXELS
        raise UnreadableImageError(f"it has more than {limit:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is not an image of a known format") from error
    except MemoryError as error:
        raise UnreadableImageError("there is too little memory to decode it") from error
    except PermissionError as error:
        reason = error.strerror or str(error)
        raise UnreadableImageError(f"it cannot be read ({reason})") from error
    except Exception as error:  # a decoder fails in many ways on damaged bytes
        reason = " ".join(str(error).split())[:300]
        raise UnreadableImageError(f"it cannot be decoded ({reason})") from error


def _kind_of(content: BinaryIO) -> str | None:
    start = content.read(132)
    content.seek(0)
    kinds = (kind for kind, s in SIGNATURES.items() if re.match(s, start, re.DOTALL))
    return next(kinds, None)


def _with_pillow(content: BinaryIO) -> Image.Image:
    content.seek(0)
    start, formats = content.read(32), FORMATS
    if start[4:8] == b"ftyp" and start[8:12] in HEIF and b"avif" not in start:
        limits.need("pillow_heif", "HEIC")
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats = ["HEIF"]
    if start[8:12] == b"WEBP":  # Pillow makes room for it as it opens it
        limits.reserve(_pixels_of_webp(start), COSTLY["WEBP"])
    image = Image.open(content, formats=formats)
    limits.check_size(image.width * image.height)
    return image


def _pixels_of_webp(start: bytes) -> int:
    """Read a WebP's size from its first chunk, which is of one of three kinds."""
    if start[12:16] == b"VP8X":
        sides, bits, less = int.from_bytes(start[24:30], "little"), 24, 1
    elif start[12:16] == b"VP8L":
        sides, bits, less = int.from_bytes(start[21:25], "little") % 2**28, 14, 1
    else:
        sides, bits, less = int.from_bytes(start[26:30], "little") & 0x3FFF3FFF, 16, 0
    height, width = divmod(sides, 1 << bits)
    return (width + less) * (height + less)


class _Decoder:
    """Decodes to 8 bits without transparency, and notes what the owner should know."""

    def __init__(self, size: int, scale: Scale) -> None:
        self.size, self.scale = size, scale

    def decode(self, content: BinaryIO) -> Image.Image:
        kind = _kind_of(content)
        if kind == "DICOM":
            limits.need("pydicom", "DICOM")
            return Image.fromarray(self.dicom(content))
        readers = {"TIFF": deep_images.read_tiff, "PNG": deep_images.read_png}
        if image := kind in readers and readers[kind](content, self.scale):
            return self.in_levels(image)
        return self.by_pillow(content)

    def dicom(self, content: BinaryIO) -> Array:
        from fedrnc.data_prep.readers.dicom import read_dicom

        return read_dicom(content, self.scale)

    def by_pillow(self, content: BinaryIO) -> Image.Image:
        image = _with_pillow(content)
        if image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(
            image, "is_animated", False
        ):
            deep_images.first_only("several", self.scale.notes)
        pixels = image.width * image.height
        image.draft(None, (2 * self.size,) * 2)  # large JPEGs decode much faster
        if not image.info.get("progressive"):  # that is held whole all the same
            pixels = image.width * image.height
        limits.reserve(pixels, COSTLY.get(image.format or "", 4))
        return self.in_levels(image)

    def in_levels(self, image: Image.Image) -> Image.Image:
        """Bring the image to 8 bits without transparency, and keep its orientation."""
        top = _top_of_netpbm(image)
        image.load()  # this turns a TIFF upright already
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if image.mode.startswith("I") or image.mode == "F":
            image = Image.fromarray(self.scaled(image, top))
        elif image.has_transparency_data:
            image = self.opaque(image)
        else:
            return image
        image.getexif()[ExifTags.Base.Orientation] = orientation
        return image

    def scaled(self, image: Image.Image, top: int | None) -> Array:
        if top is None:
            return self.scale.levels(np.asarray(image))
        stored = np.rint(np.asarray(image) * np.float32(top / 65535))
        return self.scale.levels(stored.astype(np.uint16), (0, top))

    def opaque(self, image: Image.Image) -> Image.Image:
        counts, covers = np.zeros(256, int), np.zeros(256, int)
        for _, strip in _strips(image):
            alpha = strip.getchannel("A")
            counts += strip.convert("L").histogram(mask=alpha)
            covers += alpha.histogram()
        if 0 < np.flatnonzero(covers)[-1] < 250:  # then it is some other band
            return image.convert("RGB")
        vanishes = counts[224:].sum() > 0.95 * counts.sum()  # on a white ground
        return _laid_on("black" if vanishes else "white", image)


class _Format2Decoder(_Decoder):
    """Gives the pixels that a run or model of format 2 was trained on."""

    def dicom(self, content: BinaryIO) -> Array:
        from fedrnc.data_prep.readers.dicom import read_as_format_2

        return read_as_format_2(content, self.scale)

    def scaled(self, image: Image.Image, top: int | None) -> Array:
        scale = Format2Scale() if image.format == "PPM" else self.scale
        return scale.levels(np.asarray(image))


class _Format1Decoder(_Format2Decoder):
    """Gives the pixels that a run or model of format 1 was trained on."""

    def decode(self, content: BinaryIO) -> Image.Image:
        with suppress(UnidentifiedImageError):
            return self.by_pillow(content)
        content.seek(0)
        return super().decode(content)

    def scaled(self, image: Image.Image, top: int | None) -> Array:
        values: Array = np.asarray(image)
        if values.itemsize == 2:
            return (values >> 8).astype(np.uint8)
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
        levels: Array = np.rint(255 * ((values - values.min()) / (np.ptp(values) or 1)))
        return levels.astype(np.uint8)

    def opaque(self, image: Image.Image) -> Image.Image:
        return _laid_on("white", image)


def _decoder(frame: Frame, notes: list[str]) -> _Decoder:
    if frame.bits == FORMAT_1_BITS:
        return _Format1Decoder(frame.size, Format2Scale("auto", notes))
    if (asked := unmarked(frame.bits)) != frame.bits:
        return _Format2Decoder(frame.size, Format2Scale(asked, notes))
    return _Decoder(frame.size, Scale(frame.bits, notes))


def _top_of_netpbm(image: Image.Image) -> int | None:
    """Find the white that an unread PGM declares, if Pillow will stretch it."""
    for codec, _, _, arguments in getattr(image, "tile", ()):
        if codec.startswith("ppm") and image.mode == "I":
            return int(arguments[-1])
    return None


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yield the image in RGBA a few rows at a time, each with its first row."""
    rows = max(STRIP // image.width, 1)
    for top in range(0, image.height, rows):
        box = (0, top, image.width, min(top + rows, image.height))
        yield top, image.crop(box).convert("RGBA")


def _laid_on(ground: str, image: Image.Image) -> Image.Image:
    laid = Image.new("RGB", image.size)
    for top, strip in _strips(image):
        below = Image.new("RGBA", strip.size, ground)
        laid.paste(Image.alpha_composite(below, strip), (0, top))
    return laid


def _plain(image: Image.Image) -> Image.Image:
    """Return the image in grey or RGB, without a copy if it is."""
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _framed_upright(image: Image.Image, frame: Frame) -> Array:
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    framed = _framed(_plain(image), frame)
    framed = framed if framed.mode == "RGB" else framed.convert("RGB")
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
