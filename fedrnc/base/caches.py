"""Files that only save time, and can be deleted whenever no run is going."""

import errno
import hashlib
import math
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder
from fedrnc.maths import Array

LIMIT = "FEDRNC_CACHE_GB"
FEATURES = "features (image BLOB PRIMARY KEY, feature BLOB)"


def cache_limit() -> int:
    """The most bytes in the machine's feature cache, and in each site's image cache."""
    text = os.environ.get(LIMIT) or "10"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise UserError(f"{LIMIT}: {text!r} is not a number of gigabytes, such as 2.5")


@contextmanager
def database(path: Path | None, *tables: str) -> Iterator[sqlite3.Connection]:
    """Open an SQLite file that only its owner can read, or one in memory for None."""
    if path and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=600)) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA auto_vacuum = FULL")
            for table in tables:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield db
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, "No space left on device") from error
        raise UserError(
            f"{path} cannot be used ({error}); delete it, and it is made anew"
        ) from error


def image_key(pixels: Array) -> bytes:
    """What an image's feature is cached under."""
    return hashlib.sha256(pixels.data).digest()[:16]


def feature_files() -> list[Path]:
    """The machine's feature cache: a file for each backbone, the stalest first."""
    files = cache_folder().glob("features-*.sqlite")
    return sorted(files, key=lambda file: file.stat().st_mtime)


def erase_features(keys: Collection[bytes]) -> None:
    """Take these images' features out of the machine's cache, for every backbone."""
    for file in feature_files() if keys else ():
        with database(file, FEATURES) as db, db:
            db.executemany("DELETE FROM features WHERE image = ?", [[k] for k in keys])


def trim_features() -> None:
    """Drop the oldest features until the machine's cache is within its limit."""
    files, limit = feature_files(), cache_limit()
    for file in files:
        if (excess := sum(other.stat().st_size for other in files) - limit) <= 0:
            return
        with database(file, FEATURES) as db:
            [(rows,)] = db.execute("SELECT count(*) FROM features")
            share = 0.1 + excess / file.stat().st_size  # so that this is seldom needed
            oldest = "SELECT rowid FROM features ORDER BY rowid LIMIT ?"
            with db:
                query = f"DELETE FROM features WHERE rowid IN ({oldest})"
                db.execute(query, [math.ceil(rows * share)])
            db.execute("VACUUM")
