"""Tell which level of folders holds the tasks, which the classes, and which groups."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from fedrnc.base.names import abridged
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.class_names import UNLABELLED
from fedrnc.data_prep.own.description import PATIENT_ID
from fedrnc.data_prep.own.patterns import Patterns
from fedrnc.data_prep.own.proposer.draft import (
    FEW,
    Choice,
    Draft,
    Question,
    without_labels,
)
from fedrnc.data_prep.own.proposer.tables import class_folders
from fedrnc.data_prep.own.words import IDENTIFIER, PLACE, STORE, TASK, TRAIN

OWNED = re.compile(
    rf"(?i)(?<![a-z])((?:{words.OWNER}|sub|pat)[ _-]?|(?<![^/])pt?(?=\d\d+[ _/-]))"
    r"(\d+)(?=([ _./-]))"
)
VERSIONS = (  # of one thing, by their names
    ["{group}_jpg.rf.*", "{group}_jpeg.rf.*", "{group}_png.rf.*"],  # from Roboflow
    ["{group}_left.*", "{group}_right.*"],
)
PERSON = re.compile(r"[^\Wa-z\d]\w+[ ,_^]+[^\Wa-z].*")
TRAIN_FOLDER = re.compile(r"(?i)(.*/)?train(ing)?/")
Names = dict[str, "Folder"]


@dataclass
class Folder:
    """A folder with `own` images, `size` in all, and folders with images `inside`."""

    own: int = 0
    size: int = 0
    inside: Names = field(default_factory=lambda: defaultdict(Folder))

    @classmethod
    def of(cls, files: list[str]) -> Self:
        top = cls()
        for path, count in Counter(map(words.folder, files)).items():
            folder: Folder = top
            for name in filter(None, path.split("/")):
                folder = folder.inside[name]
                folder.size += count
            folder.own = count
        return top

    def unwrapped(self) -> tuple[str, "Folder"]:
        """The way through lone folders such as `images` or `train`, and its end."""
        if len(self.inside) == 1 and self.own <= FEW:
            [(name, folder)] = self.inside.items()
            if words.is_any(name, STORE, TRAIN) and folder.size > self.own:
                way, end = folder.unwrapped()
                return f"{name}/{way}", end
        return "", self

    @property
    def is_class(self) -> bool:
        """Whether the folder looks like a class, and not like a task.

        A task may have a stray image, and a class a folder beside its images.
        """
        end = self.unwrapped()[1]
        return end.own > end.size - end.own or (len(end.inside) == 1 and end.own >= 3)


def propose(draft: Draft) -> None:
    """Add the patterns for the images that no table is about."""
    _waiting_folders(draft)
    tops = {file.partition("/")[0] for file in draft.listed if "/" in file}
    if not draft.given.images:
        files = [f for f in draft.images if f.partition("/")[0] not in tops]
        if files := [f for f in files if "/" in f and f not in draft.waiting]:
            draft.add({"images": _patterns(files, beside_tables=bool(draft.listed))})
    layouts = draft.description.images
    if any("{class}" in one for one in layouts) and not (
        draft.given.images and class_folders(draft.listed)
    ):
        draft.add({"unlabelled": [f"{top}/**" for top in sorted(tops)]})
    if draft.description.group is None and "{group}" not in "".join(layouts):
        _groups_in_paths(draft)
    if draft.given.group is None:
        _groups_in_files(draft)


def _waiting_folders(draft: Draft) -> None:
    """Take a folder named `unlabelled` at its word, with all that is in it.

    Ask about one such as `unsorted` if it holds folders, before those pass for classes.
    """
    files = [f for f in draft.open(draft.images) if f not in draft.listed]
    folders = {words.folder(file) for file in files if file not in draft.waiting}
    names = {name for folder in folders for name in folder.split("/")}
    if plain := sorted(filter(UNLABELLED.fullmatch, names)):
        draft.add({"unlabelled": plain})
        draft.waiting = Patterns(draft.description.unlabelled)
    outer = {n for f in folders if f not in draft.waiting for n in f.split("/")[:-1]}
    for name in sorted(() if draft.given.images else outer):
        if words.WAITING.fullmatch(name) and not STORE.fullmatch(name):
            inside = [file for file in files if name in file.split("/")[:-1]]
            raise Question(
                f"Do the {len(inside):,} image(s) in {name!r} lack a label?",
                [
                    Choice("they have no label", {"unlabelled": [name]}),
                    Choice("it is a folder like any other", {"keep": [name]}),
                ],
                inside,
            )


def _patterns(files: list[str], beside_tables: bool) -> list[str]:
    tops = Folder.of(files).inside
    tasks = {name: top for name, top in tops.items() if not top.is_class}
    if not tasks and beside_tables:
        return []
    if not tasks:
        return [_for_classes("", [tops], files)]
    stray = len(tops) > len(tasks)
    if 2 * len(tasks) < len(tops) or (stray and not all(map(_is_task, tasks))):
        ends = [top.unwrapped()[1] for top in tops.values()]
        if all(end.own for end in ends):
            return [_for_classes("", [tops], files)]
        raise _levels("", [tops], files)

    by_way = defaultdict(list)
    for top in tasks.values():
        way, end = top.unwrapped()
        by_way[way].append(end.inside)
    classes = [one for each in by_way.values() for one in each]
    names = [name for one in classes for name in one]
    sizes = [folder.size for one in classes for folder in one.values()]
    # Numbered classes with a folder for each person look much like tasks.
    people = "0" in tasks or all(
        PERSON.fullmatch(n) or re.search(r"\d{3}", n) for n in names
    )
    apart = len({*names}) == len(names) > 2 * len(tasks) + 1
    many_small = people and apart and median(sizes) <= FEW
    split = "" not in by_way and all(map(TRAIN.match, by_way))
    if many_small and not all(map(_is_task, tasks)):  # such as a site with one class
        raise _levels("", [tops], files)
    if len(tasks) > 1 and (
        not (split or all(map(TASK.fullmatch, tasks))) or many_small or _are_ids(names)
    ):
        raise _levels("", [tops], files)
    ways = sorted(by_way, key=len, reverse=True)
    return [_for_classes(f"{{task}}/{way}", by_way[way], files) for way in ways]


def _is_task(name: str) -> bool:
    return words.is_any(name, TASK, TRAIN, STORE)


def _are_ids(names: list[str]) -> bool:
    return 2 * sum(words.is_any(n, IDENTIFIER, PLACE) for n in names) > len(names)


def _for_classes(start: str, tasks: list[Names], files: list[str]) -> str:
    """The pattern for class folders, unless a further level needs explaining."""
    folders = [folder for task in tasks for folder in task.values()]
    ends = [folder.unwrapped()[1] for folder in folders]
    inner = [name for end in ends for name in end.inside]
    below = sum(end.size - end.own for end in ends)
    bare = not all(end.own for end in ends)
    if bare or below > FEW or any(map(IDENTIFIER.fullmatch, inner)):
        raise _levels(start, tasks, files)
    deeper = any(folder.inside for folder in folders)
    return f"{start}{{class}}/{'**' if deeper else '*'}"


def _levels(start: str, tasks: list[Names], files: list[str]) -> Question:
    """Ask what two levels of folders below `start` are."""
    upper = [*dict.fromkeys(name for task in tasks for name in task)]
    folders = [folder for task in tasks for folder in task.values()]
    lower = [*dict.fromkeys(name for folder in folders for name in folder.inside)]
    plain, grouped = f"{start}{{class}}/**", f"{start}{{class}}/{{group}}/**"
    own, ids = any(folder.own for folder in folders), _are_ids(lower)
    ways = [("the folders in them do not matter", [plain])]
    patients = "each folder in them is a group, such as a patient"
    ways.insert(0 if ids else 1, (patients, [grouped, plain] if own else [grouped]))
    if not start:
        ways.append(("the top folders are tasks", ["{task}/{class}/**"]))
    ways.append(("the folders above are groups", [f"{start}{{group}}/{{class}}/**"]))
    ways.append(("the folders above do not matter", [f"{start}**/{{class}}/*"]))
    trains = {*(part[0] for part in map(TRAIN_FOLDER.match, files) if part)}
    if len(trains) == 1:
        ways.insert(
            0, (f"only {min(trains)} is used", [f"{min(trains)}**/{{class}}/*"])
        )

    choices = []
    for meaning, layouts in ways:
        patterns = Patterns(layouts, anywhere=False)
        found = dict.fromkeys(m["class"] for f in files if (m := patterns.match(f)))
        if found:
            text = f"the classes are {abridged(found, 3)}; {meaning}"
            choices.append(Choice(text, {"images": layouts}, _are_ids([*found])))
    if not start:
        choices.append(without_labels(files))
    sites = "" if start else " If the first are sites, check them with --sites."
    return Question(
        f"Which folders are the classes: {abridged(upper, 3)}, or those in them, such "
        f"as {abridged(lower, 3)}?{sites}",
        sorted(choices, key=lambda choice: choice.doubtful),
        files,
    )


def _groups_in_paths(draft: Draft) -> None:
    """Add patterns for the groups that the images' paths name.

    Examples are `patient12_left.png`, or a folder `patient12` that a table speaks of.
    """
    layouts = Patterns(draft.description.images, anywhere=False)
    found = defaultdict(list)
    for file in draft.images:
        if match := OWNED.search(file):
            start = "*" if file[: match.start()].rpartition("/")[2] else ""
            end = "" if match[3] == "/" else f"{match[3]}*"
            if match[0] not in (layouts.match(file) or {}).values():
                found[f"{start}{match[1].lower()}{{group}}{end}"].append(match[2])
    owners = [owner for each in found.values() for owner in each]
    if _repeat(owners):
        draft.add({"group": sorted(found, key=lambda one: one.endswith(".*"))})
        return
    for versions in VERSIONS:
        patterns = Patterns(versions)
        if _repeat([m["group"] for f in draft.images if (m := patterns.match(f))]):
            draft.add({"group": versions})


def _groups_in_files(draft: Draft) -> None:
    patients = draft.listing.patients
    if _repeat([patients[file] for file in draft.images if file in patients]):
        draft.add({"group": [*(draft.description.group or ()), PATIENT_ID]})


def _repeat(owners: list[str]) -> bool:
    """Whether there are several owners, and some have several images."""
    return 1 < len({*owners}) < len(owners)
