"""Turn a site's samples, as they are now, into the tasks that the run will learn."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np

from fedrnc.base.names import natural
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.maths.verdicts import NO_CLASS
from fedrnc.protocol.messages import TaskInfo
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.store.plan import Plan, PlanOutline
from fedrnc.site.store.samples import Changes, Sample, packed, successors
from fedrnc.site.store.state import SiteState

Tasks = list[list[Sample]]


@dataclass
class Refit:
    """Plans every task as it is now, under a new revision if any differs."""

    outline: PlanOutline
    state: SiteState | None

    def fixed_sides(self, snapshot: FolderSnapshot) -> list[Sample]:
        """List the samples that stay held out, or not, as they were.

        The split is that of a new run, unless that would lack a task that is gone.
        """
        return self.state.samples if self.state and snapshot.kept else []

    def tasks(self, now: list[Sample], last: Plan | None, findings: Findings) -> Tasks:
        """Fill in the outline for all tasks, and erase what no longer is."""
        outline, state = self.outline, self.state
        # Groups follow from the pictures, unless the site names them.
        learned = [s._replace(group=s.group * outline.grouped, kept=False) for s in now]
        outline.content = hashlib.sha256(packed(learned).data).hexdigest()
        outline.revision = secrets.token_hex(8)
        if last and last.outline.content == outline.content:
            outline.revision = last.outline.revision
        if state:
            _withdraw_all_but(state, successors(state.samples, now))
        outline.tasks = [*map(_described, tasks := _by_task(now))]
        return tasks


@dataclass
class Incremental:
    """Keeps the rows that the state has, and plans what changed with the next task."""

    outline: PlanOutline
    state: SiteState | None

    def fixed_sides(self, snapshot: FolderSnapshot) -> list[Sample]:
        """List the samples that stay held out, or not, as they were."""
        return self.state.samples if self.state else []

    def tasks(self, now: list[Sample], last: Plan | None, findings: Findings) -> Tasks:
        """Enter in the state what can change in place, and fill in the tasks to come.

        A file with another label, or whose decision is withdrawn, is a new sample. So
        is an unlabelled one once a person has decided.
        """
        outline, state = self.outline, self.state
        if state is None:
            outline.tasks = [*map(_labelled, tasks := _by_task(now))]
            return tasks
        samples, header = state.samples, state.header
        changes, places = Changes.between(samples, now), successors(samples, now)
        begun = {s.task for s in samples} | {
            now[place].task for row, place in places.items() if samples[row].given
        }
        for row, place in [*places.items()]:
            old, new = samples[row], now[place]
            undecided = old.decision is not None and new.decision is None
            same = old.given == new.given and (old.given or old.label == new.label)
            if (
                not same
                or old.unlabelled != new.unlabelled
                or (undecided and not new.kept)
            ):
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
                f"{changes.deleted + changes.relabelled:,} deleted or relabelled "
                "file(s) have left the buffers, but this method cannot take back what "
                "it has learned from them; the preset photos can",
            )

        taken = {*places.values()}
        others = [s for place, s in enumerate(now) if place not in taken and not s.kept]
        added = [sample for sample in others if sample.task in begun]
        tasks = _by_task([sample for sample in others if sample.task not in begun])
        outline.tasks = [*header.tasks, *map(_labelled, tasks)]
        if not (added or header.unlearned):
            return tasks
        if not (
            header.unlearned or any(sample.given or sample.label for sample in added)
        ):
            _enter_without_labels(state, added, findings)
            return tasks
        if outline.most_tasks is not None and header.begun >= outline.most_tasks:
            findings.notices.append(
                "changed files and decisions are learned with a further task, and this "
                f"run is limited to {outline.most_tasks}; start a new run to learn "
                "them",
            )
            return tasks
        tasks[:1] = [[*added, *chain(*tasks[:1])]]
        decided = [sample for sample in state.samples if sample.decision]
        outline.tasks[header.begun : header.begun + 1] = [_labelled(tasks[0], decided)]
        return tasks


def planner_for(outline: PlanOutline, state: SiteState | None) -> Refit | Incremental:
    """Choose the planner for a refit or for incremental tasks, by the method."""
    return (Refit if outline.refits else Incremental)(outline, state)


def _by_task(samples: list[Sample]) -> Tasks:
    return [[*task] for _, task in groupby(samples, lambda sample: sample.task)]


def _described(samples: list[Sample], also: list[Sample] | None = None) -> TaskInfo:
    names = {sample.label for sample in samples + (also or [])} - {""}
    return TaskInfo(classes=sorted(names, key=natural), samples=len(samples))


def _labelled(samples: list[Sample], also: list[Sample] | None = None) -> TaskInfo:
    """Describe a task without its unlabelled samples, of which nothing is sent."""
    return _described([sample for sample in samples if not sample.unlabelled], also)


def _enter_without_labels(
    state: SiteState, samples: list[Sample], findings: Findings
) -> None:
    """Put samples without a label up for review, with no task of their own.

    Its rounds would have nothing new to learn. In an open task, they wait.
    """
    if not state.header.open:
        given = np.full(len(samples), NO_CLASS)
        rows = state.ledger.append(state.header.begun - 1, given)
        state.ledger.decided[rows] = [not sample.unlabelled for sample in samples]
        state.samples += samples
    if count := sum(sample.unlabelled for sample in samples):
        findings.notices.append(
            f"{count:,} new unlabelled image(s) get a proposed label once this method "
            "has a further task to learn; `fedrnc predict` labels them now"
        )


def _withdraw_all_but(state: SiteState, rows: Collection[int]) -> None:
    state.withdraw(np.setdiff1d(np.arange(len(state.ledger.task)), [*rows]).astype(int))
