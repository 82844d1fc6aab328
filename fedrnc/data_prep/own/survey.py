"""Go through a site's folder: its usable samples, and everything that is wrong."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from fedrnc.base.errors import UserError
from fedrnc.base.names import SITE_NAME, loose, natural, tidy
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.own.site_folder import Findings, Labels, Layout
from fedrnc.data_prep.readers.dataset import MAX_BYTES
from fedrnc.data_prep.readers.folders import entries
from fedrnc.protocol.messages import MAX_CLASSES, MAX_NAME
from fedrnc.settings.sections import Data


class FolderTask(BaseModel):
    """Holds one task of a site's own data: the label of each file, by its path."""

    name: str
    labels: Labels

    @property
    def classes(self) -> list[str]:
        return sorted({*self.labels.values()}, key=natural)


def site_folders(root: Path) -> list[str]:
    """The names of the sites in `data.sites`."""
    names = (
        [path.name for path in entries(root) if path.is_dir()] if root.is_dir() else []
    )
    if not names:
        raise UserError(f"data.sites: {root} holds no site; give it a folder for each")
    for name in names:
        if not re.fullmatch(SITE_NAME, name):
            raise UserError(
                f"data.sites: rename the folder {name!r} with at most 64 letters, "
                "digits, spaces, dots and hyphens"
            )
    return names


def survey(
    root: Path, data: Data, cache: Path | None, begun: Sequence[FolderTask] = ()
) -> tuple[list[FolderTask], Findings]:
    """The site's tasks: those it has `begun`, as they were, and then the new ones."""
    findings = Findings()
    if not root.is_dir():
        return [*begun], Findings(errors=[f"{root} is not a folder"])
    images = ImageCache(cache, root, data.size)
    found = Layout(root, findings, {task.name for task in begun}).read()
    for task in begun:
        if added := found.pop(task.name, {}).keys() - task.labels.keys():
            _note_added(task, images, [*added], findings)
    new = [_tidied(name, labels, findings) for name, labels in found.items()]
    _check_names([*begun, *new], data, findings)
    findings.errors += (excess := _excess([*begun, *new], data))
    # Refuse before the slow part. A check goes on, unless there is too much to read.
    if excess or (findings.errors and cache):
        return [*begun], findings

    images.forget_deleted()
    images.add(
        [file for task in begun for file in task.labels if (root / file).exists()]
    )
    for task in new:
        for file, problem in images.add([*task.labels]).items():
            findings.skip(file, problem)
            del task.labels[file]
        if not task.labels:
            findings.skip(f"task {task.name}", "it has no usable image")
    tasks = [*begun, *(task for task in new if task.labels)]
    if not tasks and not findings.errors:
        findings.errors.append(
            f"{root} has no usable image; arrange them as <task>/<class>/<image>, or "
            "give each task a table of file and label"
        )
    return tasks, findings


def _note_added(
    task: FolderTask, images: ImageCache, added: list[str], findings: Findings
) -> None:
    if usable := {*added} - images.add(added).keys():
        findings.skip(
            f"{len(usable)} file(s), such as {min(usable)}",
            f"task {task.name} was begun without them; put new images in a new task",
        )


def _tidied(name: str, labels: Labels, findings: Findings) -> FolderTask:
    for label in sorted({*labels.values()}):
        if tidy(label) != label:
            findings.warnings.append(
                f"task {name}: class {label!r} is read as {tidy(label)!r}"
            )
    usable = {}
    for file, label in labels.items():
        if tidy(label):
            usable[file] = tidy(label)
        else:
            findings.skip(file, "its class has a blank name")
    # The name finds the folder again, so only what cannot be stored is replaced.
    return FolderTask(name=name.encode(errors="replace").decode(), labels=usable)


def _classes(tasks: list[FolderTask]) -> list[str]:
    return sorted({name for task in tasks for name in task.labels.values()})


def _check_names(tasks: list[FolderTask], data: Data, findings: Findings) -> None:
    alike = defaultdict(list)
    for name in _classes(tasks):
        alike[loose(name)].append(repr(name))
        if len(name) > MAX_NAME:
            findings.errors.append(
                f"the class name {name[:30]!r}... is over the limit of {MAX_NAME} "
                "characters"
            )
    for names in alike.values():
        if len(names) > 1 and not data.case_sensitive:
            findings.errors.append(
                f"the classes {' and '.join(names)} differ only in letter case; rename "
                "one, or keep them apart with --set data.case-sensitive=true"
            )


def _excess(tasks: list[FolderTask], data: Data) -> list[str]:
    errors = [
        f"task {task.name} is over the limit of {MAX_BYTES >> 30} GB of decoded "
        "images; divide it, or lower data.size"
        for task in tasks
        if len(task.labels) * data.size**2 * 3 > MAX_BYTES
    ]
    if (count := len(_classes(tasks))) > MAX_CLASSES:
        errors.append(f"there are {count:,} classes, over the limit of {MAX_CLASSES:,}")
    return errors
