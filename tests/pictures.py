"""Small image files for tests."""

from io import BytesIO

import numpy as np
from PIL import Image

from fedrnc.data_prep.readers.images import to_pixels
from fedrnc.settings.sections import Frame

WHOLE = Frame(224, "whole")
SHAPES = [(384, 48), (48, 384), (300, 200), (64, 64), (5000, 3), (1, 1), (300, 200)]


def flat(shade, mode="RGB"):
    return Image.new("L", (20, 20), shade).convert(mode)


def gradient():
    """A grey picture that no turn or mirror maps onto itself."""
    return Image.fromarray(
        np.add.outer(np.arange(40) * 4, np.arange(30) * 2).astype(np.uint8)
    )


def noise(width, height, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 255, (6, 8, 3), np.uint8)
    return Image.fromarray(pixels).resize((width, height))


def mixed_shapes():
    each = (noise(*shape, seed) for seed, shape in enumerate(SHAPES))
    return np.stack([to_pixels(picture, WHOLE) for picture in each])


def encoded(image, kind="PNG", **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def dicom_data(values, kind="MONOCHROME2", bits=12, **tags):
    import pydicom

    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    data.set_pixel_data(values, kind, bits)
    data.update(tags)
    return data


def dicom(*arguments, **tags):
    dicom_data(*arguments, **tags).save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()


def put(path, content):
    """Write an image, or bytes, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        content.save(path)
    return path


def partition(groups):
    """Name each member's group by its first member, so that groupings compare."""
    first = {}
    return [first.setdefault(group, row) for row, group in enumerate(groups.tolist())]
