"""Go through a site's folder: its usable samples, and everything that is wrong."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.base.memory import gc_paused
from fedrnc.base.names import composed, flaw_in_site_name, natural
from fedrnc.data_prep.own import description
from fedrnc.data_prep.own.check_cache import CheckCache
from fedrnc.data_prep.own.class_names import NO_LABEL, UNLABELLED, read_names
from fedrnc.data_prep.own.image_cache import ImageCache, Offer, Picture
from fedrnc.data_prep.own.listing import Listing
from fedrnc.data_prep.own.part_for_testing import part_for_testing, with_lone_table
from fedrnc.data_prep.own.proposer import Ask, Proposal, propose
from fedrnc.data_prep.own.reader import ONLY_TASK, Labels, Tasks
from fedrnc.data_prep.readers.dataset import MAX_BYTES
from fedrnc.data_prep.readers.findings import Findings, by_kind
from fedrnc.data_prep.readers.folders import entries
from fedrnc.maths import Array
from fedrnc.protocol.messages import MAX_CLASSES
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Data, Frame, Settings


@dataclass
class Survey:
    """A site's usable files by task, what each shows, and all that is wrong."""

    findings: Findings
    tasks: Tasks = field(default_factory=dict)
    pictures: dict[str, Picture] = field(default_factory=dict)
    proposal: Proposal | None = None  # unless the folder or its description is faulty
    unlabelled: dict[str, str] = field(default_factory=dict)  # each file's task
    cache: ImageCache = field(
        default_factory=lambda: ImageCache(None, Path(), Frame(1))
    )

    def sketches(self, files: Iterable[str], part: slice = slice(None)) -> Array:
        """This part of each of these files' sketches."""
        digests = [self.pictures[file].digest for file in files]
        return self.cache.sketches(digests, part, required=True)

    @property
    def groups(self) -> dict[str, set[str]]:
        """By file, the patients or the like that it belongs to."""
        return self.proposal.reading.groups if self.proposal else {}

    @property
    def labels(self) -> Labels:
        """The labels of all tasks together."""
        return {f: name for task in self.tasks.values() for f, name in task.items()}


def site_folders(root: Path, forgotten: Collection[str] = ()) -> list[str]:
    """The names of the sites in `data.sites`."""
    names = (
        [composed(path.name) for path in entries(root) if path.is_dir()]
        if root.is_dir()
        else []
    )
    if not names:
        raise UserError(f"data.sites: {root} holds no site; give it a folder for each")
    for name in names:
        twice = "another folder has the same name" if names.count(name) > 1 else None
        if flaw := flaw_in_site_name(name) or twice:
            raise UserError(f"data.sites: rename the folder {name!r}; {flaw}")
    return [name for name in names if name not in forgotten]


def survey(
    root: Path,
    settings: Settings,
    cache: Path | None,
    begun: Collection[str] = (),
    known: Collection[str] = (),
    offer: Offer | None = None,
    *,
    keeps_pixels: bool = True,
    learned: Labels | None = None,
    ask: Ask | None = None,
    testing: bool = False,
    checking: bool = False,
) -> Survey:
    """Look at the folder as it is now.

    A site that has `begun` tasks may be empty. `known` class names stay as they are.
    Without a frozen backbone, training `keeps_pixels` of a whole task, up to a limit.
    The labels that a run has `learned` answer questions, or else `ask` does.
    For `testing` a model, a folder with a part for testing gives that part alone.
    In `checking` it, which has no `cache` of a site's, the machine's is used.
    """
    if not root.is_dir():
        return Survey(Findings(errors=[f"{root} is not a folder"]))
    try:
        meant = [*known, *(old for old, _ in settings.classes.rename)]
        data = settings.data
        proposal = proposed(root, data, meant, begun, learned or {}, ask, testing)
    except UserError as error:
        return Survey(Findings(errors=[str(error)]))
    if proposal.question:
        findings = Findings(errors=[_in_one_line(proposal, root)], asks=True)
        return Survey(findings, proposal=proposal)
    reading = proposal.reading
    findings, tasks = reading.findings, reading.tasks
    written = {label for labels in tasks.values() for label in labels.values()}
    folders = {label for f, label in reading.labels.items() if f in reading.by_path}
    known = {*known, *proposal.description.keep}
    names, problems = read_names(written, folders, known, Naming(settings), findings)
    gaps = _gaps(reading.unlabelled, tasks, problems)
    for file in [file for file in gaps if _storable(file) != file]:
        findings.skip(_storable(file), "its name is not UTF-8")
        del gaps[file]
    tasks = {
        # The name finds the folder again, so only what cannot be stored is replaced.
        _storable(task): _usable(labels, names, problems, findings)
        for task, labels in tasks.items()
    }
    excess = _excess(tasks, data, keeps_pixels and not settings.model.fixed)
    findings.errors += excess
    # Refuse before the slow part. A check goes on, unless there is too much to read.
    if excess or (findings.errors and (cache or testing)):
        return Survey(findings)

    files = [*Survey(findings, tasks).labels | gaps]
    images = ImageCache(cache, root, data.frame)
    if checking:
        images = CheckCache(root, data.frame, findings)
    pictures, problems = images.scan(files, offer)
    findings.skipped = problems | findings.skipped
    notes = {
        file: one.notes.splitlines() for file, one in pictures.items() if one.notes
    }
    findings.remark_on(notes, may_ask=not testing)
    found = Survey(findings, pictures=pictures, proposal=proposal, cache=images)
    for name, labels in tasks.items():
        if usable := {f: label for f, label in labels.items() if f in pictures}:
            found.tasks[name] = usable
        elif name not in begun and name not in {task for task, _ in gaps.values()}:
            findings.skip(f"task {name}", "it has no usable image")
    used = found.labels
    first = next(iter(found.tasks), ONLY_TASK)
    for file, (task, why) in gaps.items():
        if file in pictures and file not in used:
            found.unlabelled[file] = task if task in found.tasks else first
            findings.remarks.append((file, why))
    if lost := [f for f in learned or () if f in findings.skipped and f not in used]:
        findings.notices.append(
            f"this run had learned from {len(lost):,} file(s) that are now left out, "
            f"such as {lost[0]}: {findings.skipped[lost[0]]}"
        )
    classes = len({*used.values()})
    if classes > 0.8 * len(used) >= 8:
        findings.notices.append(
            "nearly every image has a class of its own; check the labels"
        )
    if not (found.tasks or found.unlabelled or begun or findings.errors):
        most = max(by_kind(findings.skipped.items()), key=len, default=[])
        cause = "".join(f" ({what}: {why})" for what, why in most[:1])
        findings.errors.append(
            f"{root} has no usable image{cause}; arrange them as <class>/<image> or "
            "<task>/<class>/<image>, or give each task a table of file and label"
        )
    return found


@gc_paused()
def proposed(
    root: Path,
    data: Data,
    meant: list[str],
    begun: Collection[str],
    learned: Labels,
    ask: Ask | None = None,
    testing: bool = False,
) -> Proposal:
    """Propose how to read a folder, from its description and the run's settings.

    The site's own description outranks the run's settings. The names that are `meant`
    are classes, whatever they say.
    """
    given = description.load(root)
    given = given.with_keys({"keep": [*filter(UNLABELLED.fullmatch, meant)]})
    if data.file_column and not given.file:
        given = given.with_keys({"file": data.file_column})
    if data.label_column and given.label is None and not given.one_hot:
        given = given.with_keys({"label": data.label_column})
    named = (column for one in (given, *given.columns.values()) for column in one.named)
    listing = Listing(root, [column for column in named if isinstance(column, str)])
    if testing:
        given = with_lone_table(listing, given)
    proposal = propose(listing, given, begun, learned, ask)
    return part_for_testing(listing, proposal) if testing else proposal


def _in_one_line(proposal: Proposal, root: Path) -> str:
    choices = (
        f"`{'` and `'.join(lines)}` ({text})" for text, lines in proposal.choices
    )
    return (
        f"{proposal.question} Answer in `fedrnc check {shlex.quote(str(root))}`, or "
        f"write into {description.path_of(root)}: {'; or '.join(choices)}"
    )


def _gaps(
    loose: list[str], tasks: Tasks, problems: dict[str, str]
) -> dict[str, tuple[str, str]]:
    """The files without a label, each with the task that it lies in, and a remark."""
    gaps = {file: (file.partition("/")[0], NO_LABEL) for file in loose} | {
        file: (task, problems[label])
        for task, labels in tasks.items()
        for file, label in labels.items()
        if problems.get(label, "").startswith(NO_LABEL)
    }
    return {file: gaps[file] for file in sorted(gaps, key=natural)}


def _usable(
    labels: Labels, names: dict[str, str], problems: dict[str, str], findings: Findings
) -> Labels:
    usable = {}
    for file, label in labels.items():
        if _storable(file + label) != file + label:
            findings.skip(_storable(file), "its name or its label is not UTF-8")
        elif label in names:
            usable[file] = names[label]
        elif not problems[label].startswith(NO_LABEL):
            findings.skip(file, problems[label])
    return usable


def _storable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _excess(tasks: Tasks, data: Data, keeps_pixels: bool) -> list[str]:
    errors = [
        f"task {task} is over the limit of {MAX_BYTES >> 30} GB of decoded "
        "images; divide it, lower data.size, or freeze a pretrained backbone"
        for task, labels in tasks.items()
        if keeps_pixels and len(labels) * data.size**2 * 3 > MAX_BYTES
    ]
    count = len({name for labels in tasks.values() for name in labels.values()})
    if count > MAX_CLASSES:
        errors.append(f"there are {count:,} classes, over the limit of {MAX_CLASSES:,}")
    return errors
