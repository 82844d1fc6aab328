import struct
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from fedrnc.data_prep.readers import limits
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.settings.sections import Frame
from tests.pictures import encoded, gradient


def read(content):
    return read_image(BytesIO(content), Frame(16)).astype(int)


def turned(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(gradient().transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


SIXTEEN = Image.fromarray(np.asarray(gradient()).astype(np.uint16) * 257)
FORMS = {
    "16-bit PNG": encoded(SIXTEEN),
    "16-bit TIFF": encoded(SIXTEEN, "TIFF"),
    "palette": encoded(gradient().convert("P")),
    "alpha": encoded(gradient().convert("RGBA")),
    "grey with alpha": encoded(gradient().convert("LA")),
    "CMYK": encoded(gradient().convert("CMYK"), "JPEG", quality=95),
    "WebP": encoded(gradient(), "WEBP", lossless=True),
    "BMP": encoded(gradient(), "BMP"),
    "turned JPEG": turned("JPEG"),
    "turned TIFF": turned("TIFF"),
    "turned PNG": turned("PNG"),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_picture_reads_alike_in_every_form(form):
    assert np.abs(read(FORMS[form]) - read(encoded(gradient()))).max() <= 3


def test_what_is_transparent_is_white():
    assert (read(encoded(Image.new("RGBA", (8, 8), (9, 9, 9, 0)))) == 255).all()


def test_a_float_image_is_stretched_to_the_full_range():
    picture = Image.fromarray(np.eye(16, dtype=np.float32) * 2.5)
    assert (read(encoded(picture, "TIFF"))[:, :, 0] == 255 * np.eye(16)).all()


@pytest.mark.parametrize("content", [b"", b"text", encoded(gradient(), "JPEG")[:-60]])
def test_a_damaged_file_is_refused(content):
    with pytest.raises(UnreadableImageError):
        read(content)


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    with pytest.raises(UnreadableImageError, match="more than 1,000 pixels"):
        read(encoded(gradient()))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_even_beside_a_mistyped_tag(orientation):
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, orientation, 0)
    tags += struct.pack("<HHI4s", 0x011A, 2, 3, b"72")  # a resolution, as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    reference = gradient()
    reference.getexif()[0x0112] = orientation
    expected = read(encoded(ImageOps.exif_transpose(reference)))
    assert np.abs(read(encoded(gradient(), exif=exif)) - expected).max() <= 1


def test_a_crop_keeps_the_shape_of_what_is_in_the_middle():
    wide = np.zeros((64, 200), np.uint8)
    wide[16:48, 84:116] = 255  # a square, as wide as half of the shorter side
    pixels = read_image(BytesIO(encoded(Image.fromarray(wide))), Frame(16, 1))
    expected = np.pad(np.ones((8, 8), bool), 4)
    assert ((pixels[:, :, 0] > 127) == expected).all()
    closer = read_image(BytesIO(encoded(Image.fromarray(wide))), Frame(16, 0.5))
    assert (closer > 127).all()
