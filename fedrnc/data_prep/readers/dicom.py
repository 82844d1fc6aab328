"""Decode the first frame of a DICOM file, as a viewer shows it."""

import logging
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
)
from pydicom.pixels.utils import pixel_array

from fedrnc.data_prep.readers import dicom_codecs
from fedrnc.data_prep.readers.deep_images import first_only
from fedrnc.data_prep.readers.levels import Scale, as_levels, strips
from fedrnc.data_prep.readers.limits import MAX_BYTES, UnreadableImageError, reserve
from fedrnc.maths import Array

GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
MACROS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
WINDOW = ("WindowCenter", "WindowWidth")
BY_ENCODING = {  # whether it has implicit value representations, and is little-endian
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}

# A failure is reported anyway, and its remarks on odd tags may quote a patient's data.
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", module="pydicom")


def read_dicom(file: BinaryIO, scale: Scale) -> Array:
    """Return its levels: through its own table or window, or else by the scale."""
    data, values = _first_frame(file, scale.notes)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(values, data)[..., :3]
        return np.asarray(colours >> 8 * (colours.itemsize - 1), np.uint8)
    for group in (data[key][0] for key in GROUPS if data.get(key)):
        for macro in (group[key][0] for key in MACROS if group.get(key)):
            data.update(macro)
    if data.get("RescaleSlope") is None or data.get("RescaleIntercept") is None:
        data.RescaleSlope, data.RescaleIntercept = data.get("RescaleSlope") or 1, 0
    if values.ndim == 2 and (shown := _table_of(data) or _window_of(data)):
        levels = np.empty(values.shape, np.uint8)
        for strip in strips(values):
            levels[strip] = as_levels(shown(_measured(values[strip], data)))
    else:
        levels = _scaled(values, data, scale)
    return 255 - levels if _is_inverted(data) else levels


def read_as_format_2(file: BinaryIO, scale: Scale) -> Array:
    """Return the levels that earlier runs and models had, with all windows linear."""
    data, values = _first_frame(file, scale.notes)
    inverted = _is_inverted(data)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        return type(scale)().levels(apply_color_lut(values, data))
    if values.ndim == 2 and data.get(WINDOW[1]) and data.get(WINDOW[0]) is not None:
        centre, width = (_first(data[key].value) for key in WINDOW)
        levels = as_levels((apply_modality_lut(values, data) - centre) / width + 0.5)
    else:
        declared = (0, 2**data.BitsStored - 1)
        levels = scale.levels(values, declared, data.get("PixelPaddingValue"))
        inverted ^= (data.get("RescaleSlope") or 1) < 0
    return 255 - levels if inverted else levels


def patient_of(file: BinaryIO) -> str:
    """Return its PatientID, which may be empty."""
    return str(_header(file).get("PatientID") or "").strip()


def _first_frame(file: BinaryIO, notes: list[str]) -> tuple[Dataset, Array]:
    data = _header(file)
    syntax = data.file_meta.TransferSyntaxUID
    try:
        get_decoder(syntax)
    except NotImplementedError:
        raise UnreadableImageError(
            f"it is DICOM in {syntax.name}, which is not read; save it uncompressed"
        ) from None
    reserve(data.Rows * data.Columns, 8 * data.SamplesPerPixel)
    if (frames := int(data.get("NumberOfFrames") or 1)) > 1:
        first_only(frames, notes)
    plugin = dicom_codecs.PLUGIN if dicom_codecs.is_available(syntax) else ""
    source: Dataset | BinaryIO = file
    if frames == 1 and file.seek(0, 2) <= MAX_BYTES:  # this bears with more faults
        file.seek(0)
        source = dcmread(file, force=True)
        source.file_meta = data.file_meta
    try:
        return data, pixel_array(
            source, index=0, decoding_plugin=plugin, transfer_syntax_uid=syntax
        )
    except (AttributeError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).rpartition(f"{plugin or 'plugins'}:")[2].split())
        raise UnreadableImageError(
            f"it is DICOM whose pixels are damaged or missing ({reason[:200]})"
        ) from error


def _header(file: BinaryIO) -> Dataset:
    if uid.DeflatedExplicitVRLittleEndian.encode() in file.read(4096):
        # pydicom would inflate it whole, to any size.
        raise UnreadableImageError("it is a deflated DICOM file; save it uncompressed")
    file.seek(0)
    data = dcmread(file, stop_before_pixels=True, force=True)
    if not data.get("Rows"):
        kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        if kind and "Image Storage" in uid.UID(kind).name:
            raise UnreadableImageError("it is DICOM whose header is cut short")
        raise UnreadableImageError("it is a DICOM file without an image")
    if data.get("Modality") == "SEG":
        raise UnreadableImageError("it is a DICOM segmentation, and not an image")
    if not data.file_meta.get("TransferSyntaxUID"):
        implicit, little = map(bool, data.original_encoding)
        data.file_meta.TransferSyntaxUID = BY_ENCODING[implicit, little]
    return data


def _measured(values: Array, data: Dataset) -> Array:
    """Turn stored values into the modality's units, such as Hounsfield's."""
    if data.get("ModalityLUTSequence"):
        values = values.astype(np.int32)  # pydicom finds the table's rows in this type
    return apply_modality_lut(values, data)


def _table_of(data: Dataset) -> Callable[[Array], Array] | None:
    """Return the file's VOI table, as a function to shares of white."""
    tables = data.get("VOILUTSequence")
    if not (tables and tables[0].get("LUTDescriptor") and tables[0].get("LUTData")):
        return None
    count, first, depth = tables[0].LUTDescriptor
    # pydicom finds a row in the type of the entries, where 8 bits would wrap around.
    tables[0].LUTDescriptor = [count, first, 16]
    if depth == 8 and len(entries := tables[0].LUTData) == count:
        tables[0].add_new("LUTData", "US", [*entries])  # a byte for each, not a word
    last = first + (count or 2**16) - 1
    return lambda values: (
        apply_voi(np.rint(np.clip(values, first, last)).astype(np.int32), data)
        / (2**depth - 1)
    )


def _window_of(data: Dataset) -> Callable[[Array], Array] | None:
    """Return the file's first window, as a function to shares of white."""
    if any(data.get(key) in (None, "") for key in WINDOW):
        return None
    centre, width = (_first(data[key].value) for key in WINDOW)
    shape = str(data.get("VOILUTFunction") or "LINEAR").upper()
    window = Dataset()  # of one bit, since pydicom maps it to the range that is stored
    window.BitsStored, window.PixelRepresentation = 1, 0
    window.PhotometricInterpretation = "MONOCHROME2"
    window.WindowCenter, window.WindowWidth = centre, width
    window.VOILUTFunction = (
        "LINEAR_EXACT" if shape == "LINEAR" and width <= 2 else shape
    )
    return (lambda values: apply_windowing(values, window)) if width > 0 else None


def _scaled(values: Array, data: Dataset, scale: Scale) -> Array:
    """Bring an image without a window to levels. A depth counts its stored bits."""
    padding = data.get("PixelPaddingValue")
    if values.dtype == np.uint8 or values.ndim == 3 or isinstance(scale.bits, int):
        declared = (0, 2 ** data.get("BitsStored", 16) - 1)
        levels = scale.levels(values, declared, padding)
        return 255 - levels if data.RescaleSlope < 0 else levels
    measured = np.empty(values.shape, np.float32)
    for strip in strips(values):
        rows = values[strip]
        measured[strip] = np.where(rows == padding, np.nan, _measured(rows, data))
    if data.get("ModalityLUTSequence"):
        depth = data.ModalityLUTSequence[0].LUTDescriptor[2]
        return scale.levels(measured, (0, 2**depth - 1))
    if values.dtype.kind == "f" or abs(data.RescaleSlope) != 1:
        return scale.levels(measured)  # each image may have a slope of its own
    stored = np.array([0, 2 ** (data.BitsStored - data.PixelRepresentation) - 1])
    black, white = sorted(_measured(stored, data))
    return scale.levels(measured, (black, white))


def _is_inverted(data: Dataset) -> bool:
    shape = data.get("PresentationLUTShape")
    return bool(data.PhotometricInterpretation == "MONOCHROME1" or shape == "INVERSE")


def _first(numbers: Any) -> float:
    return float(np.ravel(numbers)[0])
