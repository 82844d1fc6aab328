"""A site's images by their content, so that a moved file is not decoded again."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrnc.base.caches import cache_limit, database, erase_features, image_key
from fedrnc.base.cores import count_cores
from fedrnc.data_prep.readers.dataset import empty_images
from fedrnc.data_prep.readers.images import UnreadableImageError, opened, read_image
from fedrnc.maths import Array, likeness
from fedrnc.protocol.progress import counted
from fedrnc.settings.sections import Frame
from fedrnc.storage.migrations.settings import cached_as

CACHE = "images-2.sqlite"  # the number is the format
TABLES = (
    "files (file PRIMARY KEY, stamp, digest)",
    "images (digest, frame, key, sketch, notes, pixels, PRIMARY KEY (digest, frame))",
)
CHUNK = 64
Offer = Callable[[list[Array]], None]


class Picture(NamedTuple):
    """What is known of a readable file."""

    digest: str  # of its bytes
    key: str  # of its pixels, which names its feature
    sketch: bytes
    notes: str  # from decoding it, one on each line


def sketches_of(pictures: Sequence[Picture]) -> Array:
    """Stack the pictures' sketches as (pictures, likeness.SKETCH)."""
    joined = b"".join(picture.sketch for picture in pictures)
    return np.frombuffer(joined, np.uint8).reshape(-1, likeness.SKETCH)


class ImageCache:
    """Decodes a site's images, and keeps them by their content.

    Files are named by their paths from `root`. With no `folder`, nothing is kept.
    """

    def __init__(self, folder: Path | None, root: Path, frame: Frame) -> None:
        self.path = folder / CACHE if folder else None
        self.root, self.frame = root, frame
        crop = frame.crop if frame.crop == "whole" else f"{frame.crop:g}"
        self._frame = f"{frame.size} {crop} {cached_as(frame.bits)}"

    def scan(
        self, files: Sequence[str], offer: Offer | None = None
    ) -> tuple[dict[str, Picture], dict[str, str]]:
        """Each good file's picture, and why each other is bad.

        It decodes what is new, and hands those images to `offer` as it goes.
        """
        pictures, problems = {}, {}
        pool = ThreadPoolExecutor(min(count_cores() + 2, 32))
        with database(self.path, *TABLES) as db, pool:
            rows = db.execute("SELECT * FROM files")
            digests = {(file, stamp): digest for file, stamp, digest in rows}
            known = self._known(db)

            def look(file: str) -> tuple[str, Picture, bytes] | str:
                try:
                    stamp = self._stamp(file)
                    digest = digests.get((file, stamp)) or self._digest(file)
                    if digest in known:
                        return stamp, known[digest], b""
                    return stamp, *self._decode(file, digest)
                except UnreadableImageError as error:
                    return str(error)
                except OSError as error:
                    return f"it cannot be read ({error.strerror})"

            starts = range(0, len(files), CHUNK)
            for start in counted(starts, len(starts), f"reading {self.root.name}"):
                chunk, new = files[start : start + CHUNK], []
                with db:  # an interrupted scan keeps the chunks that it finished
                    for file, seen in zip(chunk, pool.map(look, chunk), strict=True):
                        if isinstance(seen, str):
                            problems[file] = seen
                            continue
                        pictures[file] = seen[1]
                        if seen[2] or (file, seen[0]) not in digests:
                            self._store(db, file, *seen)
                        new += [np.frombuffer(seen[2], np.uint8)] if seen[2] else []
                if offer:
                    offer([one.reshape(self.frame.size, -1, 3) for one in new])
        return pictures, problems

    def sketches(self, digests: Sequence[str]) -> Array:
        """A sketch for each file. It is all zeros unless the last scan saw the file."""
        with database(self.path, *TABLES) as db:
            known = self._known(db)
        unseen = Picture("", "", bytes(likeness.SKETCH), "")
        return sketches_of([known.get(digest, unseen) for digest in digests])

    def is_unchanged(self, file: str, digest: str) -> bool:
        """Whether a file still has these bytes, as far as they were noted."""
        with suppress(UnreadableImageError, OSError):
            return digest in ("", self._digest(file))
        return False

    def forget_deleted(self, among: Callable[[str], bool] = bool) -> None:
        """Erase the copies of files that are gone, and their cached features."""
        with database(self.path, *TABLES) as db, db:
            rows = [row for row in db.execute("SELECT file FROM files") if among(*row)]
            gone = [row for row in rows if not (self.root / row[0]).is_file()]
            db.executemany("DELETE FROM files WHERE file = ?", gone)
            unused = "FROM images WHERE digest NOT IN (SELECT digest FROM files)"
            keys = db.execute(f"SELECT key {unused}").fetchall()
            erase_features([bytes.fromhex(key) for (key,) in keys])
            db.execute(f"DELETE {unused}")

    def read(self, files: Sequence[tuple[str, str]]) -> tuple[Array, Array]:
        """The images of (file, digest) pairs that still exist, and which those are."""
        images = empty_images(len(files), self.frame.size)
        found, count = np.zeros(len(files), bool), 0
        query = "SELECT pixels FROM images WHERE digest = ? AND frame = ?"
        with database(self.path, *TABLES) as db:
            each = counted(files, len(files), f"reading {self.root.name}")
            for i, (file, digest) in enumerate(each):
                [pixels] = db.execute(query, [digest, self._frame]).fetchone() or [b""]
                with suppress(UnreadableImageError, OSError):
                    if not pixels and self.is_unchanged(file, digest):
                        pixels = read_image(self.root / file, self.frame).tobytes()
                if pixels:
                    images[count].reshape(-1)[:] = np.frombuffer(pixels, np.uint8)
                    found[i], count = True, count + 1
        return images[:count], found

    def _known(self, db: sqlite3.Connection) -> dict[str, Picture]:
        query = "SELECT digest, key, sketch, notes FROM images WHERE frame = ?"
        return {row[0]: Picture(*row) for row in db.execute(query, [self._frame])}

    def _store(
        self,
        db: sqlite3.Connection,
        file: str,
        stamp: str,
        picture: Picture,
        pixels: bytes,
    ) -> None:
        db.execute("REPLACE INTO files VALUES (?, ?, ?)", [file, stamp, picture.digest])
        if pixels and self.path:
            query = (
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            )
            fits = db.execute(query).fetchone()[0] + len(pixels) <= cache_limit()
            row = [picture.digest, self._frame, *picture[1:], pixels if fits else b""]
            db.execute("REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?)", row)

    def _stamp(self, file: str) -> str:
        status = (self.root / file).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def _digest(self, file: str) -> str:
        digest = hashlib.sha256()
        with opened(self.root / file) as content:  # a long video is refused unread
            while block := content.read(2**20):
                digest.update(block)
        return digest.hexdigest()[:32]

    def _decode(self, file: str, digest: str) -> tuple[Picture, bytes]:
        notes: list[str] = []
        pixels = read_image(self.root / file, self.frame, notes)
        key, sketch = image_key(pixels).hex(), likeness.sketch(pixels).tobytes()
        return Picture(digest, key, sketch, "\n".join(notes)), pixels.tobytes()
