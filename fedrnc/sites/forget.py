"""`fedrnc forget`: drop what a site keeps of tasks whose folders are gone."""

from collections.abc import Collection

import numpy as np

from fedrnc.base.caches import erase_features
from fedrnc.base.errors import UserError
from fedrnc.base.names import some
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.sites.home import Home
from fedrnc.sites.plan import Kept
from fedrnc.sites.present import Present
from fedrnc.sites.rescan import report, rescan
from fedrnc.sites.state import STATE


def forget_tasks(home: Home, tasks: Collection[str]) -> int:
    """Erase their features, buffered images, names and decisions, in all of the site's
    runs. Returns how many samples this run had of them."""
    lost = _forget(home, tasks, all_or_none=True)
    for file in home.shared.glob(f"*/{STATE}"):
        _forget(Home(home.shared, file.parent), tasks, all_or_none=False)
    return lost


def _forget(home: Home, tasks: Collection[str], all_or_none: bool) -> int:
    with home.locked():
        state, plan = home.load()
        if not (state and plan):
            return 0
        present = Present.of(home, plan.outline, state)
        report(Findings(present.found.findings.errors), state.notes.site)
        for task in tasks if all_or_none else ():
            _check_gone(task, present)
        lost = [s for s in present.samples if s.kept and s.task in tasks]
        if not lost:
            return 0
        names = {sample[:2] for sample in lost}
        rows = [row for row, s in enumerate(state.samples) if s[:2] in names]
        state.withdraw(np.array(rows, int))
        state.save(home.run)
        Kept.load(home.run).only(lambda sample: sample[:2] not in names).save(home.run)
        home.decisions(plan.outline).erase({sample.file for sample in lost})
        erase_features([bytes.fromhex(sample.key) for sample in lost])
        rescan(home, plan.outline)  # the plan and the image cache have them too
    return len(lost)


def _check_gone(task: str, present: Present) -> None:
    if task in present.found.tasks:
        raise UserError(f"task {task} still has its files; delete its folder first")
    if task not in present.kept:
        gone = f"those of {some(present.kept)} are" if present.kept else "none is"
        raise UserError(f"the site has no task {task!r} whose folder is gone; {gone}")
