"""The class names that a deployed site's operator has allowed to leave it.

A folder that is misread can turn patients' names into classes, which the server, every
other site and the model file would get.
"""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.folders import keep_private
from fedrnc.base.names import abridged, natural, printable
from fedrnc.protocol.messages import Problem, SiteError, TaskInfo
from fedrnc.storage.migrations.site import names_sent

CLASSES = "classes.safetensors"


class ClassList(BaseModel):
    """The class names that are confirmed, and those that wait.

    It lies in the site's state, and holds for all its runs.
    """

    confirmed: list[str] = []
    waiting: list[str] = []  # what the site last held back

    @classmethod
    def load(cls, state: Path) -> Self:
        """Read the site's list.

        Without a file, the names that an earlier release has sent count as confirmed.
        """
        if (state / CLASSES).exists():
            return storage.load(state / CLASSES, cls)[0]
        runs = (folder for folder in state.glob("*") if folder.is_dir())
        sent = (names_sent(run, storage.earlier_header) for run in runs)
        return cls(confirmed=sorted(set[str]().union(*sent), key=natural))

    def unconfirmed(self, names: Iterable[str]) -> list[str]:
        """Return those of the names that may not leave, in natural order."""
        return sorted({*names} - {*self.confirmed}, key=natural)


def names_in(tasks: Iterable[TaskInfo]) -> set[str]:
    """Collect every class name that these tasks tell, an oracle's included."""
    return {name for task in tasks for name in (*task.classes, *task.hidden)}


def confirm(state: Path, names: Iterable[str]) -> None:
    """Let these names leave the site from now on."""
    with _editing(state) as classes:
        classes.confirmed = sorted({*classes.confirmed, *names}, key=natural)
        classes.waiting = classes.unconfirmed(classes.waiting)


def require_confirmed(state: Path, tasks: Iterable[TaskInfo]) -> None:
    """Raise a SiteError if the tasks have other names, and keep those to be shown."""
    with _editing(state) as classes:
        classes.waiting = classes.unconfirmed(names_in(tasks))
    if classes.waiting:
        raise SiteError(Problem.CLASSES) from UserError(advice(state, classes.waiting))


def advice(state: Path, waiting: list[str]) -> str:
    """Tell the operator what waits, and what to do."""
    return printable(
        f"{len(waiting):,} class name(s) stay at the site until they are confirmed "
        f"({abridged(waiting)}). To see and confirm them: "
        + shlex.join(["fedrnc", "confirm", str(state)])
    )


@contextmanager
def _editing(state: Path) -> Iterator[ClassList]:
    keep_private(state)
    with FileLock(state / "classes.lock", mode=0o600):
        before = (classes := ClassList.load(state)).model_copy()
        yield classes
        if classes != before or not (state / CLASSES).exists():
            storage.save(state / CLASSES, classes, {}, private=True)
