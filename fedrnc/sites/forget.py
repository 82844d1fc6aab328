"""`fedrnc forget`: drop what a site keeps of tasks whose folders are gone."""

from collections.abc import Collection

import numpy as np

from fedrnc.base.caches import erase_features
from fedrnc.base.errors import UserError
from fedrnc.base.names import some
from fedrnc.sites.home import Home
from fedrnc.sites.plan import Kept
from fedrnc.sites.present import Present
from fedrnc.sites.rescan import report, rescan


def forget_tasks(home: Home, tasks: Collection[str]) -> int:
    """Erase their features, buffered images and file names, and count the samples."""
    with home.locked():
        state, plan = home.load()
        assert state and plan
        present = Present.of(home, plan.outline, state)
        report(present.found.findings, state.notes.site, most=0)
        for task in tasks:
            if task in present.found.tasks:
                raise UserError(
                    f"task {task} still has its files; delete its folder first"
                )
            if task not in present.kept:
                gone = (
                    f"those of {some(present.kept)} are" if present.kept else "none is"
                )
                raise UserError(
                    f"the site has no task {task!r} whose folder is gone; {gone}"
                )

        lost = [s for s in present.samples if s.kept and s.task in tasks]
        names = {sample[:2] for sample in lost}
        kept = Kept.load(home.run)
        rest = [sample for sample in kept.samples if sample[:2] not in names]
        rows = [row for row, s in enumerate(state.samples) if s[:2] in names]
        state.withdraw(np.array(rows, int))
        state.save(home.run)
        Kept(rest, kept.features).save(home.run)
        rescan(home, plan.outline)  # the plan and the image cache have them too
        erase_features([bytes.fromhex(sample.key) for sample in lost])
    return len(lost)
