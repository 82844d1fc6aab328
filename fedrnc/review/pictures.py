"""A sample's picture for a person: the original, if that is still there."""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO

from PIL import Image

from fedrnc.data_prep.readers.images import UnreadableImageError, read_whole
from fedrnc.maths.framing import unpack
from fedrnc.protocol.progress import counted
from fedrnc.review.verdicts import StoredSite

JPEG = "data:image/jpeg;base64,"
MAX_SIDE = 65_500  # that a JPEG can have


def jpeg(site: StoredSite, row: int, side: int) -> bytes | None:
    """Encode a sample's picture as a JPEG, at most `side` pixels wide and high.

    Returns None if nothing is left of the image.
    """
    if (image := _original(site, row, side) or _training_copy(site, row)) is None:
        return None
    quality, colours = (92, "4:4:4") if side > 1000 else (82, "4:2:0")
    image.save(file := BytesIO(), "JPEG", quality=quality, subsampling=colours)
    return file.getvalue()


def data_urls(site: StoredSite, sides: dict[int, int]) -> dict[str, str]:
    """Make data URLs, by file, of these rows' pictures that exist, each at its side."""
    with ThreadPoolExecutor() as pool:
        made = pool.map(lambda row: jpeg(site, row, sides[row]), sides)
        pairs = counted(zip(sides, made, strict=True), len(sides), "making pictures")
        return {
            site.samples[row].file: JPEG + base64.b64encode(content).decode()
            for row, content in pairs
            if content
        }


def _original(site: StoredSite, row: int, side: int) -> Image.Image | None:
    sample, frame = site.samples[row], site.settings.data.frame._replace(size=side)
    with suppress(UnreadableImageError):
        if site.cache.is_unchanged(sample.file, sample.digest):
            return read_whole(site.root / sample.file, frame)
    return None


def _training_copy(site: StoredSite, row: int) -> Image.Image | None:
    sample, buffered = site.samples[row], site.state.ledger.buffered
    if buffered[row]:
        return Image.fromarray(unpack(site.state.buffer[buffered[:row].sum()]))
    images, found = site.cache.read([(sample.file, sample.digest)])
    return Image.fromarray(unpack(images[0])) if found[0] else None
