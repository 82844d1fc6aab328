"""A decoding plug-in for pydicom: the compressions that imagecodecs has."""

from contextlib import suppress
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

PLUGIN = "fedrnc"
JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
SYNTAXES = (*JPEG, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)


def is_available(syntax: str) -> bool:
    """Tell pydicom whether this plug-in decodes a transfer syntax."""
    return syntax in SYNTAXES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    """Decode into no more memory than the file's header has claimed."""
    room: Any = bytearray(
        int(runner.frame_length(unit="pixels")) * runner.pixel_dtype.itemsize
    )
    if runner.transfer_syntax in JPEG:
        stored = "YCbCr" if runner.samples_per_pixel == 3 else None  # not converted
        values = imagecodecs.jpeg8_decode(
            frame, colorspace=stored, outcolorspace=stored, out=room
        )
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame, out=room)
    else:
        values = imagecodecs.jpeg2k_decode(frame, out=room)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    return values.astype(runner.pixel_dtype, copy=False).tobytes()


for _syntax in SYNTAXES:
    with suppress(NotImplementedError):  # pydicom knows it by name only
        get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
