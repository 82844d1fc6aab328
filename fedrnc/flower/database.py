"""The SuperLink's SQLite file, through which every site's reply passes."""

import sqlite3
from contextlib import closing
from pathlib import Path

from fedrnc.base.errors import UserError


def prepare(path: Path) -> None:
    """Close the file to other users, and rid it of what was deleted before.

    SQLite gives its log and its index the mode of this file.
    """
    if not path.exists():
        path.touch(0o600)
    for file in path.parent.glob(f"{path.name}*"):
        file.chmod(0o600)
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM")
        empty_log(path)
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be used: {error}") from error


def empty_log(path: Path) -> None:
    """Move the write-ahead log into the file and cut it off, unless it is in use."""
    with closing(sqlite3.connect(path, timeout=0.1)) as connection:
        for mode in ("PASSIVE", "TRUNCATE"):  # only the second holds up writers
            connection.execute(f"PRAGMA wal_checkpoint({mode})")
