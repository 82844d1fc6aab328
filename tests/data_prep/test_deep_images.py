"""One picture, as instruments and phones save it."""

import re
import struct
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from fedrnc.data_prep.readers import images
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image, to_pixels
from fedrnc.settings.sections import Data, Frame
from tests.pictures import dicom, encoded, put
from tests.programs import under_a_memory_cap

GREY = np.rint(np.add.outer(np.arange(20) * 9, np.arange(29) * 3)).astype(np.uint8)
RGB = np.dstack([GREY] * 3)
assert (GREY.min(), GREY.max()) == (0, 255)


def deep(bits, pixels=GREY):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


def with_gap(value, kind=np.float32):
    values = (GREY * 4.0 - 300).astype(kind)
    values[0, 1] = value
    return values


def heic(pixels, **options):
    image = pillow_heif.from_pillow(Image.fromarray(pixels))
    image.save(file := BytesIO(), quality=-1, **options)
    return file.getvalue()


def png(pixels, kind="PNG", **options):
    return encoded(Image.fromarray(pixels), kind, **options)


TURNED = [(274, "H", 1, 6)]
FORMS = {
    **{
        f"{bits} bits": lambda bits=bits: png(deep(bits))
        for bits in (8, 10, 12, 14, 16)
    },
    "12 bits, big-endian": lambda: tiff(deep(12), byteorder=">"),
    "12 bits, LZW": lambda: tiff(deep(12), compression="lzw"),
    "12-bit colour TIFF": lambda: tiff(deep(12, RGB)),
    "12-bit colour PNG": lambda: bytes(imagecodecs.png_encode(deep(12, RGB))),
    "planes": lambda: tiff(
        deep(12, RGB).transpose(2, 0, 1), planarconfig=2, photometric=2
    ),
    "12-bit alpha": lambda: tiff(np.dstack([deep(12, RGB), deep(12) * 0 + 4095])),
    "JPEG 2000 TIFF": lambda: tiff(RGB, compression="jpeg2000"),
    "dead pixel": lambda: tiff(np.where(GREY == 3, 0, GREY * np.uint16(3) + 29_000)),
    "DICOM shown inverted": lambda: dicom(
        4095 - deep(12), PresentationLUTShape="INVERSE"
    ),
    "narrow thermal range": lambda: tiff(GREY.astype(np.uint16) * 3 + 29_000),
    "turned grey TIFF": lambda: png(np.rot90(GREY), "TIFF", tiffinfo={274: 6}),
    "turned deep TIFF": lambda: tiff(deep(12, np.rot90(GREY)), extratags=TURNED),
    "NaN": lambda: tiff(with_gap(np.nan)),
    "-9999": lambda: tiff(with_gap(-9999)),
    "-32768": lambda: tiff(with_gap(-32768, np.int16)),
    "declared no-data": lambda: tiff(
        with_gap(9000), extratags=[(42113, "s", 0, "9000")]
    ),
    "white is zero": lambda: tiff(65535 - deep(16), photometric="miniswhite"),
    "signed 8 bits": lambda: tiff((GREY.astype(int) - 128).astype(np.int8)),
    "float RGB": lambda: tiff(RGB / 255, photometric="rgb"),
    "large profile": lambda: png(GREY, icc_profile=bytes(2_000_000)),
    "PGM": lambda: b"P5 29 20 4095\n" + deep(12).astype(">u2").tobytes(),
    "PPM": lambda: png(RGB, "PPM"),
    "AVIF": lambda: png(RGB, "AVIF", quality=100),
    "HEIC": lambda: heic(RGB),
    "DICOM": lambda: dicom(deep(12)),
    "inverted DICOM": lambda: dicom(4095 - deep(12), "MONOCHROME1"),
    "windowed DICOM": lambda: dicom(
        GREY.astype(np.uint16) * 2 + 900,
        RescaleIntercept=-1000,
        RescaleSlope=1,
        WindowCenter=[155, 0],
        WindowWidth=[510, 9],
    ),
}

SCALES = {  # of the forms whose files do not say what is white
    **{f"{bits} bits": bits for bits in (8, 10, 12, 14)},
    **{form: 12 for form in FORMS if form.startswith(("12", "planes", "turned deep"))},
    **dict.fromkeys(["dead pixel", "narrow thermal range"], "29000..29765"),
    **dict.fromkeys(["NaN", "-9999", "-32768", "declared no-data"], "-300..720"),
}


def read(content, notes=None, **frame):
    return read_image(BytesIO(content), Frame(16, **frame), notes).astype(int)


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_like_the_clean_file(tmp_path, form):
    file, findings = put(tmp_path / "image", FORMS[form]()), Findings()
    pixels = read_image(file, Frame(16, bits=SCALES.get(form, "auto")), notes := [])
    assert np.abs(pixels - read(png(GREY))).max() <= 3
    findings.remark_on({"image": notes})
    assert findings.warnings == findings.errors == []


@pytest.mark.parametrize("form", SCALES)
def test_where_a_file_does_not_say_what_is_white_the_answer_is_offered(form):
    read(FORMS[form](), notes := [])
    (findings := Findings()).remark_on({"image": notes})
    offered = re.findall(r"data\.bits=(\S+)", findings.errors[0])
    assert offered
    for bits in offered:
        data = Data(bits=bits, size=16)
        pixels = read_image(BytesIO(FORMS[form]()), data.frame, notes := [])
        assert np.ptp(pixels) > 100
        (findings := Findings()).remark_on({"image": notes})
        assert findings.errors == []


@pytest.mark.parametrize("form", FORMS)
def test_format_2_scales_each_image_by_its_own_values(form):
    assert (
        np.abs(read(FORMS[form](), bits="format-2:auto") - read(png(GREY))).max() <= 3
    )


def test_an_image_that_pillow_has_opened_reads_like_its_file(tmp_path):
    for form in ("12-bit colour TIFF", "turned grey TIFF", "white is zero"):
        with Image.open(put(tmp_path / "a.tif", FORMS[form]())) as image:
            pixels = to_pixels(image, Frame(16, bits=SCALES.get(form, "auto")))
            assert np.abs(pixels - read(png(GREY))).max() <= 3


def test_format_1_keeps_its_scaling():
    assert read(png(deep(12)), bits="format-1").max() == 15
    white = np.dstack([RGB * 0 + 255, (GREY > 127) * np.uint8(255)])
    assert read(png(white), bits="format-1").min() == 255
    assert np.ptp(read(png(white))) == 255


def test_a_run_of_format_2_is_told_that_its_images_are_scaled_apart():
    notes, findings = {"bright": [], "dark": []}, Findings()
    for bits, said in zip((12, 10), notes.values(), strict=True):
        read(png(deep(bits)), said, bits="format-2:auto")
    findings.remark_on(notes)
    assert "from 10 bits, 12 bits" in findings.warnings[0]
    assert findings.errors == []


def test_a_hot_pixel_raises_no_question():
    values = deep(12, GREY.repeat(6, 0).repeat(6, 1))
    values[9, 9] = 65535
    read(png(values), notes := [], bits=12)
    (findings := Findings()).remark_on({"image": notes})
    assert findings.errors == []


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (lambda: tiff(np.stack([GREY] * 2), photometric="minisblack"), "its 2 pages"),
        (lambda: dicom(np.stack([deep(12)] * 5)), "its 5 pages"),
        (lambda: tiff(np.dstack([GREY] * 6), planarconfig=1, photometric=1), "6 bands"),
        (lambda: png(GREY // 20), "blank"),
        (lambda: png(GREY * 0 + 200), "blank"),
    ],
)
def test_what_is_lost_is_said(content, note):
    read(content(), notes := [])
    assert any(note in text for text in notes)


@pytest.mark.parametrize("form", ["HEIC", "DICOM"])
def test_without_the_extra_it_says_what_to_install(monkeypatch, form):
    content = FORMS[form]()
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UnreadableImageError, match="pip install pillow-heif pydicom"):
        read(content)


@pytest.mark.parametrize("form", FORMS)
def test_damage_gives_a_picture_or_a_reason(form):
    content, rng = FORMS[form](), np.random.default_rng(0)
    for _ in range(15):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(0, min(len(content), 600), 3)] = rng.integers(0, 256, 3)
        try:
            assert read(damaged[: rng.integers(2 * len(content))].tobytes()).max() < 256
        except UnreadableImageError as error:
            assert str(error).startswith(("it ", "HEIC"))


def claiming(form, side):
    """A small file whose header claims so many rows and columns."""
    content = bytearray(FORMS[form]())
    if "PNG" in form:
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    elif form in ("HEIC", "AVIF"):
        start = content.index(b"ispe") + 8
        content[start : start + 8] = struct.pack(">II", side, side)
        content = content.replace(b"clap", b"free")
    elif form == "PGM":
        content = content.replace(b"29 20", b"%d %d" % (side, side))
    elif form == "DICOM":
        return dicom(deep(12), Rows=side, Columns=side)
    else:
        with tifffile.TiffFile(file := BytesIO(content), mode="r+") as whole:
            for tag in ("ImageWidth", "ImageLength"):
                whole.pages[0].tags[tag].overwrite(side)
        return file.getvalue()
    return bytes(content)


def test_too_large_an_image_is_refused_under_a_cap_on_memory(tmp_path):
    large = ("12-bit colour PNG", "HEIC", "AVIF", "PGM", "DICOM", "12 bits, LZW")
    for form in large:
        put(tmp_path / form, claiming(form, 15_000))
    put(tmp_path / "wide", claiming("float RGB", 6000))
    code = f"""
        from {images.__name__} import UnreadableImageError, read_image
        from fedrnc.settings.sections import Frame
        for file in sorted(folder.iterdir()):
            try:
                read_image(file, Frame(16))
            except UnreadableImageError as error:
                print(error)
    """
    *lines, wide = under_a_memory_cap(code, tmp_path)
    assert lines == ["it has more than 150,000,000 pixels"] * len(large)
    assert wide == "it takes over 600 MB decoded"
