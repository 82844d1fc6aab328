"""A site's images by their content, so that a moved file is not decoded again."""

import hashlib
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrnc.base.caches import (
    cache_limit,
    check_file,
    database,
    erase_features,
    image_key,
    selected,
)
from fedrnc.base.cores import count_cores
from fedrnc.base.errors import UserError
from fedrnc.base.memory import gc_paused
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
    "searches (name PRIMARY KEY, keys, found)",
)
CHUNK = 64  # files that are decoded together
UNSAVED_BYTES, UNSAVED_SECONDS = 32 * 2**20, 10  # the most between two writes
Offer = Callable[[list[Array]], None]
Sizes = Iterator[tuple[int, int]]  # rows of the cache, each with its bytes of pixels


class Picture(NamedTuple):
    """What is known of a readable file, apart from its sketch."""

    digest: str  # of its bytes
    key: str  # of its pixels, which names its feature
    notes: str  # from decoding it, one on each line


class Seen(NamedTuple):
    """A file that was read just now. It has no sketch if it was not decoded."""

    stamp: str
    picture: Picture
    sketch: bytes = b""
    pixels: bytes = b""


class ImageCache:
    """Decodes a site's images, and keeps them by their content.

    Files are named by their paths from `root`. With no `folder`, it keeps no pixels,
    and the rest only in memory.
    """

    def __init__(self, folder: Path | None, root: Path, frame: Frame) -> None:
        self.path, self._keeps_pixels = folder and folder / CACHE, bool(folder)
        self.root, self.frame = root, frame
        crop = frame.crop if frame.crop == "whole" else f"{frame.crop:g}"
        self._frame = f"{frame.size} {crop} {cached_as(frame.bits)}"

    def scan(
        self, files: Sequence[str], offer: Offer | None = None
    ) -> tuple[dict[str, Picture], dict[str, str]]:
        """Each good file's picture, and why each other is bad.

        It decodes what is new, and hands those images to `offer` as it goes.
        """
        with self._database() as db:
            pictures, problems = self._unchanged(db, files), dict[str, str]()
            new = [file for file in files if file not in pictures]
            unsaved, size, saved = dict[str, Seen](), 0, time.monotonic()
            chunks = self._looks(db, new) if new else iter(())
            [(last,)] = db.execute("SELECT ifnull(max(rowid), 0) FROM images")
            old = _with_pixels(db, last)
            try:
                doing = f"reading {self.root.name}"
                for chunk in counted(chunks, -(-len(new) // CHUNK), doing):
                    good = {f: one for f, one in chunk.items() if isinstance(one, Seen)}
                    problems |= {f: w for f, w in chunk.items() if isinstance(w, str)}
                    pictures |= {file: one.picture for file, one in good.items()}
                    unsaved |= good
                    if offer:
                        offer(
                            [self._image(s.pixels) for s in good.values() if s.sketch]
                        )
                    size += sum(len(s.sketch) + len(s.pixels) for s in good.values())
                    late = time.monotonic() - saved > UNSAVED_SECONDS
                    if late or size > UNSAVED_BYTES:
                        self._store(db, unsaved, old)
                        unsaved, size, saved = {}, 0, time.monotonic()
            finally:  # an interrupted scan keeps what it has finished
                self._store(db, unsaved, old)
        return {file: pictures[file] for file in files if file in pictures}, problems

    def sketches(
        self,
        digests: Sequence[str],
        part: slice = slice(None),
        *,
        required: bool = False,
    ) -> Array:
        """This `part` of each file's sketch, or zeros unless the last scan saw it."""
        unseen = b"" if required else bytes(likeness.SKETCH)
        width = len(range(likeness.SKETCH)[part])
        sketches = np.empty((len(digests), width), np.uint8)
        query = "SELECT digest, sketch FROM images WHERE frame = ? AND digest IN ({})"
        with self._database() as db:
            for rows, found in selected(db, query, digests, self._frame):
                known = dict(found)
                parts = [known.get(digest, unseen)[part] for digest in digests[rows]]
                if not all(parts):
                    raise UserError(f"{self.path} was changed while in use; try again")
                sketches[rows].reshape(-1)[:] = np.frombuffer(b"".join(parts), np.uint8)
        return sketches

    def search(self, name: str, width: int) -> tuple[Array, Array]:
        """What `keep_search` was given last: integers (rows,) and (rows, `width`)."""
        with self._database() as db:
            row = db.execute("SELECT keys, found FROM searches WHERE name = ?", [name])
            keys, found = (np.frombuffer(b, "<i8") for b in row.fetchone() or [b""] * 2)
        return keys, found.reshape(-1, width)

    def keep_search(self, name: str, keys: Array, found: Array) -> None:
        """Keep what a search has `found` for each of the pictures with these `keys`."""
        row = [name, *(array.astype("<i8").tobytes() for array in (keys, found))]
        with self._database() as db, db:
            db.execute("REPLACE INTO searches VALUES (?, ?, ?)", row)

    def drop_searches(self, but: Container[str]) -> None:
        with self._database() as db, db:
            names = db.execute("SELECT name FROM searches").fetchall()
            stale = [row for row in names if row[0] not in but]
            db.executemany("DELETE FROM searches WHERE name = ?", stale)

    def is_unchanged(self, file: str, digest: str) -> bool:
        """Whether a file still has these bytes, as far as they were noted."""
        with suppress(UnreadableImageError, OSError):
            return digest in ("", _digest(self.root / file))
        return False

    def forget_deleted(self, among: Callable[[str], bool] = bool) -> None:
        """Erase the copies of files that are gone, and their cached features.

        That includes what `fedrnc check` has kept of them.
        """
        with self._database() as db:
            self._forget(db, among)
        checked = check_file(self.root)
        if checked != self.path and os.access(checked, os.W_OK):
            with database(checked, *TABLES) as db:
                self._forget(db, among)

    def read(self, files: Sequence[tuple[str, str]]) -> tuple[Array, Array]:
        """The images of (file, digest) pairs that still exist, and which those are."""
        images = empty_images(len(files), self.frame.size)
        found, count = np.zeros(len(files), bool), 0
        query = "SELECT digest, pixels FROM images WHERE frame = ? AND digest IN ({})"
        starts = range(0, len(files), CHUNK)
        with self._database() as db, _threads() as pool:
            for start in counted(starts, len(starts), f"reading {self.root.name}"):
                chunk = files[start : start + CHUNK]
                [(_, rows)] = selected(db, query, [d for _, d in chunk], self._frame)
                kept = dict(rows)
                anew = pool.map(self._anew, [p for p in chunk if not kept.get(p[1])])
                for place, (_, digest) in enumerate(chunk, start):
                    if pixels := kept.get(digest) or next(anew):
                        images[count] = self._image(pixels)
                        found[place], count = True, count + 1
        return images[:count], found

    def _anew(self, pair: tuple[str, str]) -> bytes:
        with suppress(UnreadableImageError, OSError):
            if self.is_unchanged(*pair):
                return read_image(self.root / pair[0], self.frame).tobytes()
        return b""

    def _image(self, pixels: bytes) -> Array:
        return np.frombuffer(pixels, np.uint8).reshape(self.frame.size, -1, 3)

    def _database(self) -> AbstractContextManager[sqlite3.Connection]:
        return database(self.path, *TABLES) if self.path else nullcontext(self._memory)

    @cached_property
    def _memory(self) -> sqlite3.Connection:
        weakref.finalize(self, (stack := ExitStack()).close)
        return stack.enter_context(database(None, *TABLES))

    @gc_paused()
    def _unchanged(
        self, db: sqlite3.Connection, files: Sequence[str]
    ) -> dict[str, Picture]:
        query = (
            "SELECT file, stamp, digest, key, notes FROM files CROSS JOIN images "
            "USING (digest) WHERE frame = ? AND file IN ({})"
        )
        pictures, root = {}, f"{self.root}/"
        for rows, found in selected(db, query, files, self._frame):
            known = {row[0]: row for row in found}
            for file in files[rows]:
                try:
                    if (row := known.get(file)) and row[1] == _stamp(root + file):
                        pictures[file] = Picture._make(row[2:])
                except OSError:  # the closer look says why
                    continue
        return pictures

    def _looks(
        self, db: sqlite3.Connection, files: Sequence[str]
    ) -> Iterator[dict[str, Seen | str]]:
        """Look at files a CHUNK at a time, one chunk ahead of the caller."""
        query = "SELECT digest FROM images WHERE frame = ?"
        known = {*chain.from_iterable(db.execute(query, [self._frame]))}
        one = partial(look, self.root, self.frame, known)
        query = "SELECT digest, key, notes FROM images WHERE digest = ? AND frame = ?"
        with _threads() as pool:
            ahead = pool.map(one, files[:CHUNK])
            for start in range(0, len(files), CHUNK):
                chunk = dict(zip(files[start : start + CHUNK], ahead, strict=True))
                ahead = pool.map(one, files[start + CHUNK : start + 2 * CHUNK])
                for file, seen in chunk.items():
                    if isinstance(seen, Seen) and not seen.sketch:
                        row = db.execute(query, [seen.picture.digest, self._frame])
                        if picture := row.fetchone():
                            chunk[file] = Seen(seen.stamp, Picture(*picture))
                        else:  # a review has just erased it
                            chunk[file] = look(self.root, self.frame, (), file)
                yield chunk

    def _store(
        self, db: sqlite3.Connection, files: dict[str, Seen], old: Sizes
    ) -> None:
        """Enter these files. Their pixels may take the place of `old` ones."""
        decoded = [one for one in files.values() if one.sketch]
        rows = [(file, one.stamp, one.picture.digest) for file, one in files.items()]
        with db:
            db.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)
            wanted = sum(len(one.pixels) for one in decoded)
            room = _make_room(db, wanted, old) if self._keeps_pixels else 0
            for _, (digest, key, notes), sketch, pixels in decoded:
                kept = pixels if (room := room - len(pixels)) >= 0 else b""
                row = digest, self._frame, key, sketch, notes, kept
                db.execute("REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?)", row)

    def _forget(self, db: sqlite3.Connection, among: Callable[[str], bool]) -> None:
        rows = [row for row in db.execute("SELECT file FROM files") if among(*row)]
        gone = [row for row in rows if not (self.root / row[0]).is_file()]
        with db:
            db.executemany("DELETE FROM files WHERE file = ?", gone)
            unused = (
                "FROM images WHERE digest IN "
                "(SELECT digest FROM images EXCEPT SELECT digest FROM files)"
            )
            if keys := db.execute(f"SELECT key {unused}").fetchall():
                erase_features([bytes.fromhex(key) for (key,) in keys])
                db.execute(f"DELETE {unused}")


def look(root: Path, frame: Frame, known: Collection[str], file: str) -> Seen | str:
    """Read a file, or say why it is bad. It is decoded unless its digest is `known`."""
    path, notes = root / file, list[str]()
    try:
        stamp, digest = _stamp(path), _digest(path)
        if digest in known:
            return Seen(stamp, Picture(digest, "", ""))
        pixels = read_image(path, frame, notes)
    except UnreadableImageError as error:
        return str(error)
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    picture = Picture(digest, image_key(pixels).hex(), "\n".join(notes))
    return Seen(stamp, picture, likeness.sketch(pixels).tobytes(), pixels.tobytes())


def _with_pixels(db: sqlite3.Connection, last: int) -> Sizes:
    query = "SELECT rowid, length(pixels) AS n FROM images WHERE rowid <= ? AND n"
    yield from db.execute(query, [last]).fetchall()


def _make_room(db: sqlite3.Connection, wanted: int, old: Sizes) -> int:
    """Return the bytes of pixels that may be added, once the oldest have given way.

    New images are about to be needed, and `old` ones mostly are not.
    """
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    room: int = max(cache_limit() - db.execute(query).fetchone()[0], 0)
    dropped = []
    for row, size in old if room < wanted else ():
        dropped.append([row])
        if (room := room + size) >= wanted:
            break
    db.executemany("UPDATE images SET pixels = x'' WHERE rowid = ?", dropped)
    return room


def _stamp(path: str | Path) -> str:
    status = os.stat(path)  # noqa: PTH116, since a Path for each costs more
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with opened(path) as content:  # a long video is refused unread
        while block := content.read(2**16):
            digest.update(block)
    return digest.hexdigest()[:32]


def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(count_cores() + 2, 32))
