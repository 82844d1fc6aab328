"""Go through a site's folder: its usable samples, and everything that is wrong."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.names import MAX_NAME, SITE_NAME, loose, tidy
from fedrnc.data_prep.own.image_cache import ImageCache, Picture
from fedrnc.data_prep.own.site_folder import Findings, Labels, Layout
from fedrnc.data_prep.readers.dataset import MAX_BYTES
from fedrnc.data_prep.readers.folders import entries
from fedrnc.protocol.messages import MAX_CLASSES
from fedrnc.settings.sections import Data

Tasks = dict[str, Labels]


@dataclass
class Survey:
    """A site's usable files by task, what each shows, and all that is wrong."""

    findings: Findings
    tasks: Tasks = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)

    @property
    def labels(self) -> Labels:
        """These are of all tasks together."""
        return {f: name for task in self.tasks.values() for f, name in task.items()}


def site_folders(root: Path, forgotten: Collection[str] = ()) -> list[str]:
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
    return [name for name in names if name not in forgotten]


def survey(
    root: Path, data: Data, cache: Path | None, begun: Collection[str] = ()
) -> Survey:
    """Look at the folder as it is now. A site that has `begun` tasks may be empty."""
    if not root.is_dir():
        return Survey(Findings(errors=[f"{root} is not a folder"]))
    findings = Findings()
    tasks = {
        # The name finds the folder again, so only what cannot be stored is replaced.
        name.encode(errors="replace").decode(): _tidied(name, labels, findings)
        for name, labels in Layout(root, findings, begun).read().items()
    }
    _check_names(tasks, data, findings)
    findings.errors += (excess := _excess(tasks, data))
    # Refuse before the slow part. A check goes on, unless there is too much to read.
    if excess or (findings.errors and cache):
        return Survey(findings)

    files = [*Survey(findings, tasks).labels]
    pictures, problems = ImageCache(cache, root, data.frame).scan(files)
    for file, problem in problems.items():
        findings.skip(file, problem)
    found = Survey(findings, pictures=pictures)
    for name, labels in tasks.items():
        if usable := {f: label for f, label in labels.items() if f in pictures}:
            found.tasks[name] = usable
        elif name not in begun:
            findings.skip(f"task {name}", "it has no usable image")
    if not (found.tasks or begun or findings.errors):
        findings.errors.append(
            f"{root} has no usable image; arrange them as <class>/<image> or "
            "<task>/<class>/<image>, or give each task a table of file and label"
        )
    return found


def _tidied(name: str, labels: Labels, findings: Findings) -> Labels:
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
    return usable


def _classes(tasks: Tasks) -> list[str]:
    return sorted({name for labels in tasks.values() for name in labels.values()})


def _check_names(tasks: Tasks, data: Data, findings: Findings) -> None:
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


def _excess(tasks: Tasks, data: Data) -> list[str]:
    errors = [
        f"task {task} is over the limit of {MAX_BYTES >> 30} GB of decoded "
        "images; divide it, or lower data.size"
        for task, labels in tasks.items()
        if len(labels) * data.size**2 * 3 > MAX_BYTES
    ]
    if (count := len(_classes(tasks))) > MAX_CLASSES:
        errors.append(f"there are {count:,} classes, over the limit of {MAX_CLASSES:,}")
    return errors
