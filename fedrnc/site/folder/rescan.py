"""Bring a site's plan up to date with its folder and its decisions.

A method that refits gets every task as it is now, under a new revision if any differs.
Any other keeps the rows that it has, and learns what changed with the next task.
"""

import hashlib
import logging
import secrets
from collections.abc import Collection
from itertools import chain, groupby

import numpy as np

from fedrnc.base.caches import erase_features
from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, natural, printable
from fedrnc.data_prep.own.duplicates import warnings_on
from fedrnc.data_prep.own.image_cache import ImageCache, Offer
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.protocol.messages import Problem, TaskInfo, failing_as
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.store import format_1
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import Plan, PlanOutline, RetainedSamples
from fedrnc.site.store.samples import Changes, Sample, packed, successors
from fedrnc.site.store.state import SiteState

log = logging.getLogger(__name__)

Tasks = list[list[Sample]]


def rescan(
    folders: StateFolders, wanted: PlanOutline, offer: Offer | None = None
) -> tuple[PlanOutline, Findings]:
    """Store the new plan unless the folder has errors, and erase what was deleted."""
    with failing_as(Problem.STATE_DAMAGED):
        state, plan = folders.load()
    outline = wanted.model_copy()
    snapshot = FolderSnapshot.of(folders, outline, state, offer)
    findings = snapshot.found.findings
    if findings.errors:
        return outline, findings

    _erase_deleted(folders, snapshot, state)
    if plan is None or plan.outline.source != _source(snapshot, state):
        # A new run would lack a gone task, so there is no need to split as it would.
        fixed = state and (snapshot.kept or not outline.refits)
        samples, copies = snapshot.split(state.samples if state and fixed else [])
        if outline.refits:
            tasks = _for_refit(outline, state, samples, plan)
        elif state:
            tasks = _amend(outline, state, samples, findings)
        else:
            tasks = _by_task(samples)
            outline.tasks = [*map(_described, tasks)]
        outline.source = _source(snapshot, state)
        first = len(outline.tasks) - len(tasks)
        plan = Plan.of(outline, dict(enumerate(tasks, first)), copies)
        plan.save(folders.run)
        if state:
            state.save(folders.run)
    for old in (folders.run / format_1.PLAN, folders.shared / format_1.CACHE):
        old.unlink(missing_ok=True)

    findings.notices += warnings_on(plan.copies)
    if kept := snapshot.kept:
        findings.notices.append(
            f"the folder of task {abridged(kept)} is gone; what the site kept of its "
            f"{kept.total():,} images stays in use until `fedrnc forget` drops it",
        )
    return plan.outline, findings


def _source(snapshot: FolderSnapshot, state: SiteState | None) -> str:
    digest = hashlib.sha256(packed(snapshot.samples).data)
    digest.update(
        snapshot.outline.model_dump_json(include={"root", "settings"}).encode()
    )
    if state:
        digest.update(f"{state.header.begun}".encode())
        digest.update(state.by_row.get("samples", np.zeros(0)).data)
    return digest.hexdigest()


def _erase_deleted(
    folders: StateFolders, snapshot: FolderSnapshot, state: SiteState | None
) -> None:
    """Gone tasks' features are put aside first, since nothing can rebuild them."""
    kept = RetainedSamples.load(folders.run)
    if kept.samples or snapshot.kept:
        features = kept.features | (state.features_by_key() if state else {})
        waiting = {sample[:2]: sample for sample in kept.samples}
        samples = [
            s if s.kept else waiting[s[:2]]._replace(kept=False)
            for s in snapshot.samples
            if s.kept or (features and s[:2] in waiting and waiting[s[:2]].key == s.key)
        ]
        if samples != kept.samples:
            RetainedSamples(samples, features).save(folders.run)
    root, frame = snapshot.outline.root, snapshot.outline.settings.data.frame
    ImageCache(folders.shared, root, frame).forget_deleted()
    # The image cache may have been cleared, and with it its own record of these.
    keys = {sample.key for sample in state.samples} if state else set()
    keys -= {"", *(sample.key for sample in snapshot.samples)}
    erase_features([*map(bytes.fromhex, keys)])


def _by_task(samples: list[Sample]) -> Tasks:
    return [[*task] for _, task in groupby(samples, lambda sample: sample.task)]


def _described(samples: list[Sample], also: list[Sample] | None = None) -> TaskInfo:
    names = {sample.label for sample in samples + (also or [])} - {""}
    return TaskInfo(classes=sorted(names, key=natural), samples=len(samples))


def _for_refit(
    outline: PlanOutline, state: SiteState | None, now: list[Sample], last: Plan | None
) -> Tasks:
    """Fill in the outline for all tasks as they are, and erase what no longer is."""
    learned = [sample._replace(group=0, kept=False) for sample in now]
    outline.content = hashlib.sha256(packed(learned).data).hexdigest()
    same = last and last.outline.content == outline.content
    outline.revision = last.outline.revision if last and same else secrets.token_hex(8)
    if state:
        _withdraw_all_but(state, successors(state.samples, now))
    outline.tasks = [*map(_described, tasks := _by_task(now))]
    return tasks


def _withdraw_all_but(state: SiteState, rows: Collection[int]) -> None:
    state.withdraw(np.setdiff1d(np.arange(len(state.ledger.task)), [*rows]).astype(int))


def _amend(
    outline: PlanOutline, state: SiteState, now: list[Sample], findings: Findings
) -> Tasks:
    """Enter in the state what can be changed in place, and fill in the tasks to come.

    A file with another label, or whose decision is withdrawn, comes as a new sample.
    """
    samples, header = state.samples, state.header
    changes, places = Changes.between(samples, now), successors(samples, now)
    begun = {s.task for s in samples} | {now[place].task for place in places.values()}
    for row, place in [*places.items()]:
        old, new = samples[row], now[place]
        undecided = old.decision is not None and new.decision is None
        if old.given != new.given or (undecided and not new.kept):
            del places[row]
            continue
        if undecided:
            state.ledger.undecide(np.array([row]))
        header.unlearned |= old.decision != new.decision
        samples[row] = new
    state.samples = samples
    _withdraw_all_but(state, places)
    if changes.deleted or changes.relabelled:
        findings.notices.append(
            f"{changes.deleted + changes.relabelled:,} deleted or relabelled file(s) "
            "have left the buffers, but this method cannot take back what it has "
            "learned from them; the preset photos can",
        )

    taken = {*places.values()}
    others = [s for place, s in enumerate(now) if place not in taken and not s.kept]
    added = [sample for sample in others if sample.task in begun]
    tasks = _by_task([sample for sample in others if sample.task not in begun])
    outline.tasks = [*header.tasks, *map(_described, tasks)]
    if not (added or header.unlearned):
        return tasks
    if outline.most_tasks is not None and header.begun >= outline.most_tasks:
        findings.notices.append(
            "changed files and decisions are learned with a further task, and this "
            f"run is limited to {outline.most_tasks}; start a new run to learn them",
        )
        return tasks
    tasks[:1] = [[*added, *chain(*tasks[:1])]]
    decided = [sample for sample in state.samples if sample.decision]
    outline.tasks[header.begun : header.begun + 1] = [_described(tasks[0], decided)]
    return tasks


def report(findings: Findings, site: str, most: int | None = None) -> None:
    """Name the problems in the site's own log, and stop at an error."""
    warnings = findings.warnings
    for warning in warnings[:most]:
        log.warning("Warning: %s: %s", site, printable(warning))
    if most and (more := len(warnings[most:])):
        log.warning("Warning: %s: %d more; `fedrnc check` lists them all", site, more)
    if findings.errors:
        raise UserError(f"{site}: {printable(findings.errors[0])}")
