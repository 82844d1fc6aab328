"""Small image files for tests."""

from io import BytesIO

import numpy as np
from PIL import Image


def flat(shade, mode="RGB"):
    return Image.new("L", (20, 20), shade).convert(mode)


def gradient():
    """A grey picture that no turn or mirror maps onto itself."""
    return Image.fromarray(
        np.add.outer(np.arange(40) * 4, np.arange(30) * 2).astype(np.uint8)
    )


def encoded(image, kind="PNG", **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def put(path, content):
    """Write an image, or bytes, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        content.save(path)
    return path
