"""`fedrnc forget` and `fedrnc keep`: the operator's word on tasks that are gone."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import numpy as np

from fedrnc.base.caches import erase_checks, erase_features
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.model_store.places import find_store
from fedrnc.model_store.store import ModelStore
from fedrnc.site.folder.gone import TasksGoneError
from fedrnc.site.folder.rescan import report, rescan
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.folder.stamps import RECEIPT
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline, RetainedSamples
from fedrnc.site.store.predictions import Predictions, keys_of
from fedrnc.site.store.samples import Sample
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.site.store.trials import erase_comparisons

Answer = Callable[[StateFolders, SiteState, PlanOutline, list[Sample]], None]


def forget_tasks(folders: StateFolders, tasks: Collection[str]) -> int:
    """Erase gone tasks' features, buffered images, names and decisions, in all runs.

    Returns how many samples this run had of them.
    """
    serving = find_store(folders.shared)
    return _in_all_runs(folders, tasks, partial(_erase, serving))


def keep_tasks(folders: StateFolders, tasks: Collection[str]) -> int:
    """Keep gone tasks' features or buffered images in use, in all the site's runs.

    Returns how many samples this run has of them.
    """
    return _in_all_runs(folders, tasks, _keep)


def _in_all_runs(folders: StateFolders, tasks: Collection[str], answer: Answer) -> int:
    """Apply the operator's answer on gone tasks to each of the site's runs.

    The named run comes last, so that a command that was killed can be repeated.
    """
    _in_run(folders, tasks, None)
    for run in {file.parent for file in folders.shared.glob(f"*/{STATE}")}:
        if run != folders.run:
            _in_run(StateFolders(folders.shared, run), tasks, answer)
    return _in_run(folders, tasks, answer)


def _in_run(
    folders: StateFolders, tasks: Collection[str], answer: Answer | None
) -> int:
    """Apply the operator's answer on gone tasks to one run.

    With no `answer`, only check that all these tasks are gone.
    """
    with folders.locked():
        state, plan = folders.load()
        if not (state and plan):
            return 0
        snapshot = FolderSnapshot.of(folders, plan.outline, state)
        report(Findings(snapshot.found.findings.errors), state.header.site)
        for task in () if answer else tasks:
            _check_gone(task, snapshot)
        lost = [sample for sample in snapshot.gone if sample.task in tasks]
        if answer and lost:
            answer(folders, state, plan.outline, lost)
            with suppress(TasksGoneError):  # others, which are still to be answered for
                rescan(folders, plan.outline)
    return len(lost)


def _keep(
    folders: StateFolders, state: SiteState, outline: PlanOutline, lost: list[Sample]
) -> None:
    others = _retained_without(folders, lost)
    RetainedSamples(
        others.samples + [sample._replace(kept=True) for sample in lost],
        others.features | state.features_by_key(),
    ).save(folders.run)


def _erase(
    serving: ModelStore | None,
    folders: StateFolders,
    state: SiteState,
    outline: PlanOutline,
    lost: list[Sample],
) -> None:
    """Erase all that a run has of these samples.

    The models of the run that is `serving` the site stay until its next fit ends.
    The state goes last, since it says what there is to erase.
    """
    files, names = {sample.file for sample in lost}, {sample[:2] for sample in lost}
    folders.decisions(outline).erase(files)
    erase_comparisons(folders.shared)
    erase_checks()
    if outline.settings.data.sites:  # a simulation's warnings may name the files
        (folders.run.parents[1] / RECEIPT).unlink(missing_ok=True)
    erase_features([bytes.fromhex(sample.key) for sample in lost])
    cache = ImageCache(folders.shared, outline.root, outline.settings.data.frame)
    cache.forget_deleted(lambda file: file in files)
    Plan.of(outline.halted(), {}, []).save(folders.run)
    _retained_without(folders, lost).save(folders.run)
    rows = [row for row, sample in enumerate(state.samples) if sample[:2] in names]
    state.withdraw(np.array(rows, int))
    if (predictions := Predictions.load(folders.run)).models or outline.refits:
        predictions.erase(np.setdiff1d(keys_of(lost), keys_of(state.samples)))
        predictions.losses.awaited |= {*predictions.models}
        predictions.save(folders.run)
    if outline.refits and (store := ModelStore(folders.run)) != serving:
        store.forget([state.header.site])
    state.save(folders.run)


def _retained_without(folders: StateFolders, lost: list[Sample]) -> RetainedSamples:
    names = {sample[:2] for sample in lost}
    return RetainedSamples.load(folders.run).only(lambda s: s[:2] not in names)


def _check_gone(task: str, snapshot: FolderSnapshot) -> None:
    if task in (gone := dict.fromkeys(sample.task for sample in snapshot.gone)):
        return
    if task in snapshot.found.tasks:
        raise UserError(f"task {task} still has its files; delete its folder first")
    others = f"those of {abridged(gone)} are" if gone else "none is"
    raise UserError(f"the site has no task {task!r} whose images are gone; {others}")
