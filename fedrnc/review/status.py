"""Where a site stands, and what a resume would do there."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedrnc.review.verdicts import StoredSite
from fedrnc.site.folder.gone import TasksGoneError
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.samples import Changes
from fedrnc.site.store.state import EVALUATION


def site_status(folder: Path) -> dict[str, Any]:
    """Describe a site and its folder as it is now, for `fedrnc status --json`."""
    state, plan = StateFolders.find(folder).load()
    assert state
    header = state.header
    status = {"site": header.site, "run": header.run, "samples": len(state.ledger.task)}
    if plan is None or header.run == EVALUATION:
        return status
    site = StoredSite(folder)
    snapshot = FolderSnapshot.of(site.folders, plan.outline, state)
    errors, verdicts = snapshot.found.findings.errors, site.verdicts()
    if snapshot.missing:
        errors.append(
            str(TasksGoneError(header.site, site.folders.run, snapshot.missing))
        )
    changes = Changes() if errors else Changes.between(site.samples, snapshot.samples)
    tasks, habits = Counter(verdict.task for verdict in verdicts), header.summary.habits
    return status | {
        "samples": len(verdicts),
        "folder": str(site.root),
        "tasks": tasks,
        "kept": snapshot.kept,
        "missing": snapshot.missing,
        "keeps": "features" if plan.outline.refits else "buffered images",
        "labels": Counter(str(verdict.status) for verdict in verdicts),
        "gain": header.gain and header.gain.model_dump(),
        "warnings": habits.sentences(header.site, header.classes) if habits else [],
        "changes": changes._asdict(),
        "errors": errors,
        "resume": "stop at an error" if errors else _what_next(site, changes),
    }


def _what_next(site: StoredSite, changes: Changes) -> str:
    reasons, refits = [str(changes)] if any(changes) else [], site.plan.outline.refits
    if (
        site.plan.outline.tasks
        and site.plan.outline.revision != site.state.header.revision
    ):
        reasons.append("earlier changes")
    if site.state.header.unlearned and not changes.decided:
        reasons.append("earlier decisions")
    verb = "fit the model anew, for" if refits else "take in"
    return f"{verb} {', '.join(reasons)}" if reasons else ""
