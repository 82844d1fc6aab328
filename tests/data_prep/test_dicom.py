"""DICOM files read as a viewer shows them, however they are named and compressed."""

from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from fedrnc.data_prep.readers.images import UnreadableImageError, is_image, read_image
from fedrnc.settings.sections import Frame
from tests.pictures import dicom, dicom_data, encoded, flat, put

LEVELS = np.arange(256).reshape(16, 16)
STORED = (LEVELS * 16).astype(np.uint16)
HOUNSFIELD = STORED - 1024.0
CT = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": 400, "WindowWidth": 1000}
WINDOWED = 255 * np.clip((HOUNSFIELD - 399.5) / 999 + 0.5, 0, 1)  # PS3.3, C.11.2.1.2


def read(content, bits="auto"):
    return read_image(BytesIO(content), Frame(16, bits=bits)).astype(int)


def shows(content, expected, bits="auto", within=0.51):
    return np.abs(read(content, bits)[..., 0] - expected).max() <= within


def item(**tags):
    (data := Dataset()).update(tags)
    return data


def table(first, depth, entries, kind="<u2"):
    data = item(LUTDescriptor=[len(entries), first, depth])
    data.add_new("LUTData", "OW", np.rint(entries).astype(kind).tobytes())
    return [data]


def saved(data, **options):
    data.save_as(file := BytesIO(), **options)
    return file.getvalue()


def compressed(values, syntax, frame, kind="MONOCHROME2", bits=12, **tags):
    data = dicom_data(values, kind, bits, **tags)
    data.file_meta.TransferSyntaxUID, data.PixelData = (
        syntax,
        encapsulate([bytes(frame)]),
    )
    data["PixelData"].VR = "OB"
    return saved(data, enforce_file_format=True)


def test_a_window_in_the_functional_groups_is_applied():
    scale = item(PixelValueTransformationSequence=[item(**CT)])
    window = item(FrameVOILUTSequence=[item(**WINDOW)])
    other = item(FrameVOILUTSequence=[item(WindowCenter=0, WindowWidth=9)])
    both = item(**{element.keyword: element.value for element in [*scale, *window]})
    assert shows(dicom(STORED, SharedFunctionalGroupsSequence=[both]), WINDOWED)
    by_frame = dicom(
        np.stack([STORED, STORED * 0]),
        SharedFunctionalGroupsSequence=[scale],
        PerFrameFunctionalGroupsSequence=[window, other],
    )
    assert shows(by_frame, WINDOWED)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("", WINDOWED),
        ("LINEAR_EXACT", 255 * np.clip((HOUNSFIELD - 400) / 1000 + 0.5, 0, 1)),
        ("SIGMOID", 255 / (1 + np.exp(-4 * (HOUNSFIELD - 400) / 1000))),
    ],
)
def test_a_window_has_its_shape(shape, expected):
    tags = CT | WINDOW | {"VOILUTFunction": shape}
    assert shows(dicom(STORED, **tags), expected)
    assert shows(dicom(STORED, "MONOCHROME1", **tags), 255 - expected)
    assert shows(dicom(STORED, **tags), WINDOWED, "format-2:auto", within=0.8)


@pytest.mark.parametrize(("depth", "kind"), [(8, "u1"), (8, "<u2"), (12, "<u2")])
def test_a_table_outranks_the_window(depth, kind):
    curve = np.linspace(0, 1, 2000) ** 0.5
    tables = table(100, depth, curve * (2**depth - 1), kind)
    expected = 255 * curve[np.clip(HOUNSFIELD - 100, 0, 1999).astype(int)]
    content = dicom(STORED, VOILUTSequence=tables, **CT, **WINDOW)
    assert shows(content, expected, within=0.6)


def test_a_modality_table_comes_before_the_window():
    tables = table(0, 16, np.arange(4096) * 2)
    content = dicom(
        STORED, ModalityLUTSequence=tables, WindowCenter=2848, WindowWidth=2000
    )
    assert shows(content, WINDOWED, within=1)


def test_without_a_window_scanners_agree_in_their_units():
    signed = dicom(HOUNSFIELD.astype(np.int16), bits=16)
    halved = dicom(STORED // 2, RescaleSlope=2, RescaleIntercept=-1024)
    for content in (dicom(STORED, **CT), signed, halved):
        assert shows(content, LEVELS, "-1024..3056")
    assert shows(dicom(STORED, **CT, WindowCenter=0, WindowWidth=0), LEVELS, within=1)


def lossless(values, **options):
    return imagecodecs.jpeg8_encode(values, lossless=True, **options)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda v: lossless(v, predictor=1, bitspersample=16)),
        (uid.JPEGLossless, lambda v: lossless(v, predictor=6, bitspersample=16)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEGLSNearLossless, lambda v: imagecodecs.jpegls_encode(v, level=1)),
    ],
)
def test_a_compressed_file_reads_like_the_plain_one(syntax, encode):
    content = compressed(STORED, syntax, encode(STORED), **CT, **WINDOW)
    assert shows(content, WINDOWED, within=1)
    signed = HOUNSFIELD.astype(np.int16) + 8
    frame = encode(signed.view(np.uint16))
    content = compressed(
        signed, syntax, frame, bits=16, WindowCenter=408, WindowWidth=1000
    )
    assert shows(content, WINDOWED, within=1)


def test_colours_and_12_lossy_bits_are_decoded():
    colours = np.dstack([LEVELS, LEVELS.T, 255 - LEVELS]).astype(np.uint8)
    for syntax, frame in (
        (uid.JPEGLosslessSV1, lossless(colours, colorspace="RGB", outcolorspace="RGB")),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(colours)),
    ):
        assert (read(compressed(colours, syntax, frame, "RGB", 8)) == colours).all()
    frame = imagecodecs.jpeg8_encode(STORED, 100, bitspersample=12)
    assert shows(compressed(STORED, uid.JPEGExtended12Bit, frame), LEVELS, within=1.5)


@pytest.mark.parametrize("name", ["IM0001", "1.2.840.113619.2.55", "scan.IMA"])
def test_it_needs_no_extension_and_no_preamble(tmp_path, name):
    whole = dicom(STORED, **CT, **WINDOW)
    bare = dicom_data(STORED, **CT, **WINDOW)
    del bare.file_meta
    forms = [saved(bare, implicit_vr=vr, little_endian=True) for vr in (True, False)]
    for content in (whole, whole[132:], *forms):
        assert is_image(put(tmp_path / name, content))
        assert shows(content, WINDOWED)


def test_other_files_do_not_pass_for_images(tmp_path):
    assert is_image(put(tmp_path / "photo", encoded(flat(9), "JPEG")))
    assert not is_image(put(tmp_path / "raw.nef", encoded(flat(9), "TIFF")))
    assert not is_image(put(tmp_path / "DICOMDIR", dicom(STORED)))
    assert not is_image(put(tmp_path / "README", b"About these images\n"))
    assert not is_image(tmp_path / "missing") and not is_image(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: dicom(STORED)[:-99], "pixels are damaged or missing"),
        (lambda: dicom(STORED).partition(b"\x28\0\2\0US")[0], "header is cut short"),
        (lambda: compressed(STORED, uid.JPEGLSLossless, b"no"), "pixels are damaged"),
        (lambda: compressed(STORED, uid.MPEG2MPML, b"no"), "MPEG2.*is not read"),
        (lambda: dicom(STORED, Modality="SEG"), "segmentation"),
        (  # which is larger than the header says
            lambda: compressed(STORED[:2], uid.JPEGLosslessSV1, lossless(STORED)),
            "pixels are damaged",
        ),
    ],
)
def test_a_refusal_names_its_cause(content, cause):
    with pytest.raises(UnreadableImageError, match=cause):
        read(content())
