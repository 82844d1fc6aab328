"""Collect a server's status from its files, as `fedrnc status --json` prints it.

It writes nothing and opens no database, so it cannot disturb the server.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedrnc.base.errors import UserError, describe
from fedrnc.base.names import natural
from fedrnc.cli.models import listing
from fedrnc.deploy.activity import Activity, Dated, activities
from fedrnc.deploy.presence import DATABASE, PRESENCE, Presence, Seen
from fedrnc.model_store.store import ModelStore
from fedrnc.watch.record import Record, is_watched

Status = dict[str, Any]


def is_server(folder: Path) -> bool:
    return (folder / PRESENCE).exists() or (folder / DATABASE).exists()


def collect(state: Path) -> Status:
    """Describe the server, its sites, and its runs that go on or else its last one."""
    presence, known = Presence.load(state), activities(state)
    runs = [one for one in known if one.running or is_watched(one.folder)] or known[:1]
    names = sorted(presence.sites, key=natural)
    return {
        "time": _iso(datetime.now(UTC)),
        "server": {
            "running": presence.up,
            "last_seen": _iso(presence.written),
            "address": presence.address,
            "version": presence.release and presence.release.version,
            "expires": {whose: _iso(end) for whose, end in presence.expires.items()},
        },
        "sites": {n: _site(n, presence.sites[n], presence, known) for n in names},
        "removed": {name: _iso(time) for name, time in presence.removed.items()},
        "runs": [_run(run, names) for run in runs],
    }


def _site(name: str, seen: Seen, presence: Presence, runs: list[Activity]) -> Status:
    report, release = seen.report, presence.release
    device = _latest([run.devices[name] for run in runs if name in run.devices])
    fault = _latest([run.faults[name] for run in runs if name in run.faults])
    return {
        "connected": seen.connected,
        "last_seen": _iso(seen.last_seen),
        "version": report and report.version,
        "same_code": report and release and report.code == release.code,
        "device": device and device.text,
        "changes": report and report.changes.state,
        "last_fault": fault and {"time": _iso(fault.time), "text": fault.text},
        "expires": _iso(seen.expires),
        "node": str(seen.node),
    }


def _run(activity: Activity, sites: list[str]) -> Status:
    last, folder = activity.round, activity.folder
    status: Status = {
        "folder": str(folder),
        "state": _state(activity),
        "began": _iso(activity.began),
        "ended": _iso(activity.ended),
        "failure": activity.failure or None,
        "doing": activity.doing or None,
        "round": last and last.model_dump(exclude={"kind"}) | {"place": last.place},
        "watcher": None,
        "models": None,
        "unreadable": None,
    }
    try:
        if record := Record.load(folder):
            status["watcher"] = {
                "running": is_watched(folder),
                "doing": record.doing,
                "looked": _iso(record.looked),
                "last": record.last and record.last.model_dump(mode="json"),
            }
        if ModelStore(folder).exists():
            status["models"] = models = listing(folder)
            models["behind"] = [site for site in models["behind"] if site in sites]
    except (UserError, OSError) as error:
        status["unreadable"] = describe(error)
    return status


def _state(activity: Activity) -> str:
    if activity.running:
        return "running"
    if not activity.ended:
        return "interrupted" if activity.began else "waiting"
    return "failed" if activity.failure else "finished"


def _latest(notes: list[Dated]) -> Dated | None:
    return max(notes, key=lambda note: note.time, default=None)


def _iso(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None
