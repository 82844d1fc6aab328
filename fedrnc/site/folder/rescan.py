"""Bring a site's plan up to date with its folder and its decisions."""

import hashlib
import logging

import numpy as np

from fedrnc.base.caches import erase_features
from fedrnc.base.errors import QuestionError, UserError
from fedrnc.base.names import abridged, printable
from fedrnc.data_prep.own.duplicates import warnings_on
from fedrnc.data_prep.own.image_cache import ImageCache, Offer
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.protocol.messages import Problem, failing_as
from fedrnc.site.folder.gone import TasksGoneError, emptied
from fedrnc.site.folder.planners import planner_for
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline, RetainedSamples
from fedrnc.site.store.samples import packed
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.storage.migrations.site import remove_superseded

log = logging.getLogger(__name__)


def rescan(
    folders: StateFolders, wanted: PlanOutline, offer: Offer | None = None
) -> tuple[PlanOutline, Findings]:
    """Store the new plan unless the folder has errors, and erase what was deleted.

    If a whole task is gone, it erases nothing and raises a TasksGoneError.
    """
    with failing_as(Problem.STATE_DAMAGED):
        state, plan = folders.load()
    if state is None:
        _check_last_run(folders, wanted)
    outline = wanted.model_copy(update={"waits": False})
    snapshot = FolderSnapshot.of(folders, outline, state, offer)
    findings = snapshot.found.findings
    if state and plan and (snapshot.missing or _reused(snapshot)):
        # `keep` and `forget` must look where, and as, this look did.
        where = {"root": wanted.root, "settings": wanted.settings}
        plan.outline = plan.outline.model_copy(update=where).halted()
        plan.save(folders.run)
        if snapshot.missing:
            raise TasksGoneError(state.header.site, folders.run, snapshot.missing)
        findings.errors.append(
            f"task {abridged(_reused(snapshot))} was kept without its images, and now "
            "has other ones; move those to a new task's folder, such as "
            "<task>/<class>/<image>, or drop the old ones with `fedrnc forget`"
        )
    if findings.errors:
        return outline, findings

    _erase_deleted(folders, snapshot, state)
    if plan is None or plan.outline.source != _source(snapshot, state):
        planner = planner_for(outline, state)
        samples, copies = snapshot.split(planner.fixed_sides(snapshot))
        outline.grouped = bool(snapshot.grouping)
        tasks = planner.tasks(samples, plan, findings)
        outline.source = _source(snapshot, state)
        first = len(outline.tasks) - len(tasks)
        plan = Plan.of(outline, dict(enumerate(tasks, first)), copies)
        plan.save(folders.run)
        if state:
            state.save(folders.run)
    remove_superseded(folders.run, folders.shared)

    findings.notices += warnings_on(plan.copies)
    if kept := snapshot.kept:
        findings.notices.append(
            f"the images of task {abridged(kept)} are gone; what the site kept of its "
            f"{kept.total():,} images stays in use until `fedrnc forget` drops it",
        )
    return plan.outline, findings


def _reused(snapshot: FolderSnapshot) -> list[str]:
    return [task for task in snapshot.kept if task in snapshot.found.tasks]


def _check_last_run(folders: StateFolders, wanted: PlanOutline) -> None:
    """Refuse a deployed site's new run if a task of its last run has silently gone."""
    if folders.run == folders.shared or not any(folders.shared.glob(f"*/{STATE}")):
        return
    try:
        last = StateFolders.find(folders.shared)
        state, plan = last.load()
    except UserError:  # a damaged state does not bar a new run
        return
    same_folder = plan and plan.outline.root == wanted.root
    if state and plan and same_folder and emptied(wanted.root, state.samples):
        with last.locked():
            missing = FolderSnapshot.of(last, plan.outline, state).missing
        if missing:
            raise TasksGoneError(state.header.site, last.run, missing)


def _source(snapshot: FolderSnapshot, state: SiteState | None) -> str:
    digest = hashlib.sha256(packed(snapshot.samples).data)
    digest.update(snapshot.grouping)
    digest.update(
        snapshot.outline.model_dump_json(include={"root", "settings"}).encode()
    )
    if state:
        digest.update(f"{state.header.begun}".encode())
        digest.update(state.by_row.get("samples", np.zeros(0))[:].data)
    return digest.hexdigest()


def _erase_deleted(
    folders: StateFolders, snapshot: FolderSnapshot, state: SiteState | None
) -> None:
    """Erase what the site has of deleted files.

    Gone tasks' features are put aside first, since nothing can rebuild them.
    """
    kept = RetainedSamples.load(folders.run)
    if kept.samples or snapshot.kept:
        features = kept.features | state.features_by_key() if state else kept.features
        waiting = {sample[:2]: sample for sample in kept.samples}
        samples = [
            s if s.kept else waiting[s[:2]]._replace(kept=False)
            for s in snapshot.samples
            if s.kept or (features and s[:2] in waiting and waiting[s[:2]].key == s.key)
        ]
        if samples != kept.samples:
            RetainedSamples(samples, features).save(folders.run)
    root, frame = snapshot.outline.root, snapshot.outline.settings.data.frame
    seen = snapshot.found.pictures
    ImageCache(folders.shared, root, frame).forget_deleted(lambda f: f not in seen)
    # The image cache may have been cleared, and with it its own record of these.
    keys = {sample.key for sample in state.samples} if state else set()
    keys.difference_update([""], (sample.key for sample in snapshot.samples))
    erase_features([*map(bytes.fromhex, keys)])


def report(findings: Findings, site: str, most: int | None = None) -> None:
    """Name the problems in the site's own log, and stop at an error."""
    warnings = findings.warnings
    for warning in warnings[:most]:
        log.warning("Warning: %s: %s", site, printable(warning))
    if most and (more := len(warnings[most:])):
        log.warning("Warning: %s: %d more; `fedrnc check` lists them all", site, more)
    if findings.errors:
        kind = QuestionError if findings.asks else UserError
        raise kind(f"{site}: {printable(findings.errors[0])}")
