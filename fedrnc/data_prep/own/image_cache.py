"""A site's images, decoded once and kept at training size while their files exist."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fedrnc.base.caches import database
from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.dataset import empty_images
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.maths import Array

CACHE = "images-1.sqlite"  # the number is the format
TABLE = "images (file, size, stamp, problem, pixels, PRIMARY KEY (file, size))"
CHUNK = 512


class ImageCache:
    """Files are named by their paths from `root`. With no `folder`, nothing is kept."""

    def __init__(self, folder: Path | None, root: Path, size: int) -> None:
        self.path = folder / CACHE if folder else None
        self.root, self.size = root, size

    def add(self, files: Sequence[str]) -> dict[str, str]:
        """Decode what is new, changed or was bad. Returns why each bad file is."""
        with database(self.path, TABLE) as db, ThreadPoolExecutor() as pool:
            query = "SELECT file, stamp FROM images WHERE size = ? AND problem = ''"
            known = dict(db.execute(query, [self.size]))
            stamps = {file: self._stamp(file) for file in files}
            new = [file for file in files if known.get(file, "") != stamps[file]]
            for start in range(0, len(new), CHUNK):
                chunk = new[start : start + CHUNK]
                rows = zip(chunk, pool.map(self._decode, chunk), strict=True)
                with db:  # an interrupted scan keeps the chunks that it finished
                    db.executemany(
                        "REPLACE INTO images VALUES (?, ?, ?, ?, ?)",
                        [(file, self.size, stamps[file], *made) for file, made in rows],
                    )
            query = "SELECT file, problem FROM images WHERE size = ? AND problem != ''"
            problems = dict(db.execute(query, [self.size]))
        return {file: problems[file] for file in files if file in problems}

    def forget_deleted(self) -> None:
        """Erase the copies of files that are gone, at every size."""
        if not self.root.is_dir():  # more likely not mounted than deleted
            raise UserError(f"the site's data folder {self.root} is missing")
        with database(self.path, TABLE) as db, db:
            files = db.execute("SELECT DISTINCT file FROM images").fetchall()
            gone = [row for row in files if self._stamp(row[0]) is None]
            db.executemany("DELETE FROM images WHERE file = ?", gone)

    def read(self, files: Sequence[str]) -> tuple[Array, Array]:
        """The images that are cached, and which of the files those are."""
        images = empty_images(len(files), self.size)
        found, count = np.zeros(len(files), bool), 0
        query = "SELECT pixels FROM images WHERE file = ? AND size = ? AND problem = ''"
        with database(self.path, TABLE) as db:
            for i, file in enumerate(files):
                for (pixels,) in db.execute(query, [file, self.size]):
                    images[count].reshape(-1)[:] = np.frombuffer(pixels, np.uint8)
                    found[i], count = True, count + 1
        return images[:count], found

    def _stamp(self, file: str) -> str | None:
        try:
            status = (self.root / file).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return f"{status.st_size} {status.st_mtime_ns}"

    def _decode(self, file: str) -> tuple[str, bytes]:
        try:
            pixels = read_image(self.root / file, self.size)
        except UnreadableImageError as error:
            return str(error), b""
        return "", pixels.tobytes() if self.path else b""
