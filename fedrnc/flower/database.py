"""The SuperLink's SQLite file, through which every site's reply passes."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError

KEPT_RUNS = 20  # that have ended, for `flwr ls` and `flwr log`
OLD_RUNS = f"""
    SELECT run_id FROM task JOIN run USING (run_id)
    WHERE task_id = primary_task_id AND finished_at IS NOT NULL
    ORDER BY finished_at DESC LIMIT -1 OFFSET {KEPT_RUNS}
"""
BY_RUN = ["task_event", "task_message", "task_usage", "run_connector", "series_runs"]
BY_RUN += ["message_res", "message_ins", "task", "run"]  # after all that refers to them
UNUSED = {
    "run_series": "series_id NOT IN (SELECT series_id FROM series_runs)",
    "series_context": "series_id NOT IN (SELECT series_id FROM series_runs)",
    "fab": """fab_hash NOT IN (
        SELECT fab_hash FROM run UNION SELECT fab_hash FROM federation_app
    )""",
}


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


def forget_old_runs(state: Any) -> None:
    """Delete all but the last ended runs, with their logs and bundles."""
    logs = (
        "task_logs WHERE task_id IN (SELECT task_id FROM task WHERE run_id = :run_id)"
    )
    for run in state.query(OLD_RUNS):
        with state.session():
            state.query(f"DELETE FROM {logs}", run)
            for table in BY_RUN:
                state.query(f"DELETE FROM {table} WHERE run_id = :run_id", run)
            for table, condition in UNUSED.items():
                state.query(f"DELETE FROM {table} WHERE {condition}")


def empty_log(path: Path) -> None:
    """Move the write-ahead log into the file and cut it off, unless it is in use."""
    with closing(sqlite3.connect(path, timeout=0.1)) as connection:
        for mode in ("PASSIVE", "TRUNCATE"):  # only the second holds up writers
            connection.execute(f"PRAGMA wal_checkpoint({mode})")
