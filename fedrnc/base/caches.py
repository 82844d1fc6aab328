"""Files that only save time, and can be deleted whenever no run is going."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedrnc.base.errors import UserError


def cache_folder() -> Path:
    """What all of a user's runs on this machine share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedrnc")


@contextmanager
def database(path: Path | None, table: str) -> Iterator[sqlite3.Connection]:
    """An SQLite file with one table. With no path, it lives in memory."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=600)) as db:
            db.execute("PRAGMA secure_delete = ON")
            db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield db
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, "No space left on device") from error
        raise UserError(
            f"{path} cannot be used ({error}); delete it, and it is made anew"
        ) from error
