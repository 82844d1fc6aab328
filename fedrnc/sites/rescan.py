"""Bring a site's plan up to date with its folder and its decisions.

A method that refits gets every task as it is now, and is told if a begun one differs.
Any other keeps the rows that it has, and learns what changed with the next task.
"""

import hashlib
import logging
from itertools import chain, groupby

import numpy as np

from fedrnc.base.caches import erase_features
from fedrnc.base.errors import UserError
from fedrnc.base.names import natural, printable, some
from fedrnc.data_prep.own.duplicates import warnings_on
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.own.site_folder import Findings
from fedrnc.protocol.messages import Problem, TaskInfo, failing_as
from fedrnc.sites import format_1
from fedrnc.sites.home import Home
from fedrnc.sites.plan import Kept, Outline, Plan
from fedrnc.sites.present import Present
from fedrnc.sites.samples import Changes, Sample, packed, successors
from fedrnc.sites.state import SiteState

log = logging.getLogger(__name__)

Tasks = list[list[Sample]]


def rescan(home: Home, wanted: Outline) -> tuple[Outline, Findings]:
    """Store the new plan unless the folder has errors, and erase what was deleted."""
    with failing_as(Problem.STATE_DAMAGED):
        state, plan = home.load()
    outline, refits = wanted.model_copy(), wanted.refits
    present = Present.of(home, outline, state)
    findings = present.found.findings
    if findings.errors:
        return outline, findings

    _erase_deleted(home, present, state)
    if plan is None or plan.outline.source != _source(present, state):
        before = state.samples if state and not refits else []
        samples, copies = present.split(before)
        if state and not refits:
            begun = [*state.notes.tasks]
            tasks = _amend(state, samples, findings, outline.most_tasks)
        else:
            begun, tasks = [], _by_task(samples)
            learned = [*chain(*tasks[: state.notes.begun])] if state else []
            outline.changed = bool(state and state.samples != learned)
        outline.tasks = begun + [_described(task) for task in tasks]
        if begun and state and state.notes.unlearned and tasks:
            decided = [s for s in state.samples if s.decision]
            outline.tasks[len(begun)] = _described(tasks[0], decided)
        outline.source = _source(present, state)
        plan = Plan.of(outline, dict(enumerate(tasks, len(begun))), copies)
        plan.save(home.run)
        if state and not refits:
            state.save(home.run)
    for old in (home.run / format_1.PLAN, home.shared / format_1.CACHE):
        old.unlink(missing_ok=True)

    findings.warnings[:0] = warnings_on(plan.copies)
    if kept := present.kept:
        findings.warnings.insert(
            0,
            f"the folder of task {some(kept)} is gone; what the site kept of its "
            f"{kept.total():,} images stays in use until `fedrnc forget` drops it",
        )
    return plan.outline, findings


def _source(present: Present, state: SiteState | None) -> str:
    digest = hashlib.sha256(packed(present.samples).data)
    digest.update(
        present.outline.model_dump_json(include={"root", "settings"}).encode()
    )
    if state:
        digest.update(f"{state.notes.begun}".encode())
        digest.update(state.by_row.get("samples", np.zeros(0)).data)
    return digest.hexdigest()


def _erase_deleted(home: Home, present: Present, state: SiteState | None) -> None:
    """Gone tasks' features are put aside first, since nothing can rebuild them."""
    kept, samples = Kept.load(home.run), [s for s in present.samples if s.kept]
    if samples != kept.samples:
        features = kept.features | (state.features_by_key() if state else {})
        Kept(samples, features).save(home.run)
    root, frame = present.outline.root, present.outline.settings.data.frame
    ImageCache(home.shared, root, frame).forget_deleted()
    # The image cache may have been cleared, and with it its own record of these.
    keys = {sample.key for sample in state.samples} if state else set()
    keys -= {"", *(sample.key for sample in present.samples)}
    erase_features([*map(bytes.fromhex, keys)])


def _by_task(samples: list[Sample]) -> Tasks:
    return [[*task] for _, task in groupby(samples, lambda sample: sample.task)]


def _described(samples: list[Sample], also: list[Sample] | None = None) -> TaskInfo:
    names = {sample.label for sample in samples + (also or [])} - {""}
    return TaskInfo(classes=sorted(names, key=natural), samples=len(samples))


def _amend(
    state: SiteState, now: list[Sample], findings: Findings, most_tasks: int | None
) -> Tasks:
    """Enter in the state what can be changed in place, and return the tasks to come.

    A file under another label is withdrawn, and comes again as a new sample.
    """
    samples, notes = state.samples, state.notes
    changes, places = Changes.between(samples, now), successors(samples, now)
    begun = {s.task for s in samples} | {now[place].task for place in places.values()}
    places = {i: j for i, j in places.items() if samples[i].given == now[j].given}
    for row, place in places.items():
        if samples[row].decision != now[place].decision:
            state.ledger.undecide(np.array([row]))  # the next step enters a new one
            notes.unlearned = True
        samples[row] = now[place]
    state.samples = samples
    state.withdraw(np.setdiff1d(np.arange(len(samples)), [*places]).astype(int))
    if changes.deleted or changes.relabelled:
        findings.warnings.insert(
            0,
            f"{changes.deleted + changes.relabelled:,} deleted or relabelled file(s) "
            "have left the buffers, but this method cannot take back what it has "
            "learned from them; the preset photos can",
        )

    taken = {*places.values()}
    new = [s for place, s in enumerate(now) if place not in taken and not s.kept]
    added = [sample for sample in new if sample.task in begun]
    tasks = _by_task([sample for sample in new if sample.task not in begun])
    if not (added or notes.unlearned):
        return tasks
    if most_tasks is not None and notes.begun >= most_tasks:
        findings.warnings.insert(
            0,
            "changed files and decisions are learned with a further task, and this "
            f"run is limited to {most_tasks}; start a new run to learn them",
        )
        return tasks
    return [[*added, *chain(*tasks[:1])], *tasks[1:]]


def report(findings: Findings, site: str, most: int | None = None) -> None:
    """Name the problems in the site's own log, and stop at an error."""
    for warning in findings.warnings[:most]:
        log.warning("Warning: %s: %s", site, printable(warning))
    if most and (more := len(findings.warnings[most:])):
        log.warning("Warning: %s: %d more; `fedrnc check` lists them all", site, more)
    if findings.errors:
        raise UserError(f"{site}: {printable(findings.errors[0])}")
