"""Tasks that have lost all their images: to an unmounted disk, or for good."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, natural, printable
from fedrnc.site.store.samples import Sample, successors


class TasksGoneError(UserError):
    """Some tasks have lost all their images.

    The site sends and erases nothing until its operator says what has happened.
    """

    def __init__(self, site: str, state: Path, tasks: Collection[str]) -> None:
        names = sorted(tasks, key=natural)
        dashes = ["--"] * any(name.startswith("-") for name in names)
        words = shlex.join([str(state), *dashes, *names])
        super().__init__(
            printable(
                f"{site}: all images of task {abridged(names)} are gone. If a disk is "
                f"away, bring it back. To erase what the site has of them, run `fedrnc "
                f"forget {words}`; to go on using that, run `fedrnc keep {words}`"
            )
        )


def of_gone_tasks(before: list[Sample], now: list[Sample]) -> list[Sample]:
    """List the earlier samples of tasks that have no image now, or that were kept.

    A task whose files have mostly turned up elsewhere is renamed, and not gone. One
    that was kept stays so until some of its own files are back.
    """
    labelled = {sample.task for sample in before if sample.given}
    present = {s.task for s in now if s.given or s.task not in labelled}
    if all(sample.task in present and not sample.kept for sample in before):
        return []
    moved, telling = successors(before, now), _telling(before)
    sizes = Counter(before[row].task for row in telling)
    found = Counter(before[row].task for row in telling if row in moved)
    gone = {task for task in sizes.keys() - present if 2 * found[task] <= sizes[task]}
    gone |= {sample.task for sample in before if sample.kept} - {*found}
    return [
        sample._replace(decision=None)
        for row, sample in enumerate(before)
        if sample.task in gone and row not in moved
    ]


def emptied(root: Path, samples: Sequence[Sample]) -> set[str]:
    """Name the tasks, not kept, none of whose files is where it was. It is quick."""
    empty: dict[str, bool] = {}
    for sample in (samples[row] for row in _telling(samples)):
        if sample.file and not sample.kept and empty.get(sample.task, True):
            empty[sample.task] = not (root / sample.file).is_file()
    return {task for task in empty if empty[task]}


def _telling(samples: Sequence[Sample]) -> list[int]:
    """The rows that tell whether their task is there: its labelled ones, if it has any.

    Unlabelled images may lie on another disk than the task that they are counted in.
    """
    labelled = {sample.task for sample in samples if sample.given}
    return [i for i, s in enumerate(samples) if s.given or s.task not in labelled]
