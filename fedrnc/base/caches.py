"""Files that only save time, and can be deleted whenever no run is going."""

import errno
import hashlib
import math
import os
import shutil
import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder
from fedrnc.maths import Array

LIMIT = "FEDRNC_CACHE_GB"
FEATURES = "features (image BLOB PRIMARY KEY, feature BLOB)"
AT_ONCE = 768  # values in one query, of which an older SQLite allows 999
CHECK_DAYS = 30  # for which the cache of a folder's last check is kept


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
        name = path or ":memory:"  # which any thread's garbage collection may close
        db = sqlite3.connect(name, timeout=600, check_same_thread=bool(path))
        with closing(db):
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA cache_size = -65536")  # kB, for a million files' index
            if not db.execute("PRAGMA page_count").fetchone()[0]:  # setting it writes
                db.execute("PRAGMA auto_vacuum = FULL")
            for table in tables:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield db
    except sqlite3.Error as error:
        # Without room for its journal, SQLite only says that it cannot open a file.
        full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        if path and (full or not shutil.disk_usage(path.parent).free):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise UserError(
            f"{path} cannot be used ({error}); delete it, and it is made anew"
        ) from error


def selected(
    db: sqlite3.Connection, query: str, values: Sequence[object], *first: object
) -> Iterator[tuple[slice, list[Any]]]:
    """Run a query that ends in `IN ({})` for slices of `values`, and yield its rows.

    `first` are its other parameters.
    """
    for start in range(0, len(values), AT_ONCE):
        some = values[(places := slice(start, start + AT_ONCE))]
        filled = query.format(",".join("?" * len(some)))
        yield places, db.execute(filled, [*first, *some]).fetchall()


def image_key(pixels: Array) -> bytes:
    """What an image's feature is cached under."""
    return hashlib.sha256(pixels.data).digest()[:16]


def feature_files() -> list[Path]:
    """The machine's feature cache: a file for each backbone, the stalest first."""
    files = cache_folder().glob("features-*.sqlite")
    return sorted(files, key=lambda file: file.stat().st_mtime)


def check_file(root: Path) -> Path:
    """Where `fedrnc check` keeps what it has seen of a folder."""
    name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]
    return cache_folder() / "checks" / f"{name}.sqlite"


def check_files() -> list[Path]:
    """The caches of all checked folders, the stalest first."""
    files = cache_folder().glob("checks/*.sqlite")
    return sorted(files, key=lambda file: file.stat().st_mtime)


def erase_checks() -> None:
    """Delete the caches of all checks, since any may know a forgotten file."""
    for file in check_files():
        file.unlink(missing_ok=True)


def trim_checks() -> None:
    """Delete the caches of checks that are old, or beyond the limit."""
    total, oldest = 0, time.time() - CHECK_DAYS * 86_400
    for file in reversed(check_files()):
        total += (status := file.stat()).st_size
        if total > cache_limit() or status.st_mtime < oldest:
            file.unlink(missing_ok=True)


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
