"""A SuperLink's file, as an earlier release may have left it."""

import sqlite3
import stat
from contextlib import closing

from fedrnc.flower import database

REPLY = b"a site's reply"


def test_what_was_deleted_is_erased_and_the_rest_is_its_owners(tmp_path):
    path = tmp_path / "superlink.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as earlier:
        earlier.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; CREATE TABLE t (x)"
        )
        earlier.executemany("INSERT INTO t VALUES (?)", [[REPLY * 9999], [1]])
        earlier.execute("PRAGMA wal_checkpoint")
        earlier.execute("DELETE FROM t WHERE x != 1")
        assert sum(REPLY in file.read_bytes() for file in tmp_path.iterdir()) == 2
        database.prepare(path)
        for file in tmp_path.iterdir():
            assert REPLY not in file.read_bytes()
            assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert earlier.execute("SELECT x FROM t").fetchall() == [(1,)]
