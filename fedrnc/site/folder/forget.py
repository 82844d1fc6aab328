"""`fedrnc forget`: drop what a site keeps of tasks whose folders are gone."""

from collections.abc import Collection

import numpy as np

from fedrnc.base.caches import erase_features
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.site.folder.rescan import report, rescan
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import RetainedSamples
from fedrnc.site.store.state import STATE


def forget_tasks(folders: StateFolders, tasks: Collection[str]) -> int:
    """Erase their features, buffered images, names and decisions, in all of the site's
    runs. Returns how many samples this run had of them."""
    lost = _forget(folders, tasks, all_or_none=True)
    for file in folders.shared.glob(f"*/{STATE}"):
        _forget(StateFolders(folders.shared, file.parent), tasks, all_or_none=False)
    return lost


def _forget(folders: StateFolders, tasks: Collection[str], all_or_none: bool) -> int:
    with folders.locked():
        state, plan = folders.load()
        if not (state and plan):
            return 0
        snapshot = FolderSnapshot.of(folders, plan.outline, state)
        report(Findings(snapshot.found.findings.errors), state.header.site)
        for task in tasks if all_or_none else ():
            _check_gone(task, snapshot)
        lost = [s for s in snapshot.samples if s.kept and s.task in tasks]
        if not lost:
            return 0
        names = {sample[:2] for sample in lost}
        rows = [row for row, s in enumerate(state.samples) if s[:2] in names]
        state.withdraw(np.array(rows, int))
        state.save(folders.run)
        RetainedSamples.load(folders.run).only(
            lambda sample: sample[:2] not in names
        ).save(folders.run)
        folders.decisions(plan.outline).erase({sample.file for sample in lost})
        erase_features([bytes.fromhex(sample.key) for sample in lost])
        rescan(folders, plan.outline)  # the plan and the image cache have them too
    return len(lost)


def _check_gone(task: str, snapshot: FolderSnapshot) -> None:
    if task in snapshot.found.tasks:
        raise UserError(f"task {task} still has its files; delete its folder first")
    if task not in snapshot.kept:
        gone = f"those of {abridged(snapshot.kept)} are" if snapshot.kept else "none is"
        raise UserError(f"the site has no task {task!r} whose folder is gone; {gone}")
