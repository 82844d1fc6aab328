"""Follow a description, and account for every file of a site. Nothing here guesses."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, clean, loose, natural
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.class_names import NO_VALUE
from fedrnc.data_prep.own.description import (
    PATIENT_ID,
    Columns,
    Description,
    is_pattern,
)
from fedrnc.data_prep.own.listing import Listing, among
from fedrnc.data_prep.own.patterns import Patterns
from fedrnc.data_prep.readers.file_index import MISSING, why_missing
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import EMPTY
from fedrnc.data_prep.readers.label_table import Column, LabelTable

Labels = dict[str, str]  # by file, as a path from the site's folder
Tasks = dict[str, Labels]
ONLY_TASK = "1"
FOR_TESTING = "it is for testing, and is not trained on; data.test takes class folders"
UNLISTED = "no table gives it a label"
STRAY = "it is not in a class's folder"
ASIDE = {
    "test": FOR_TESTING,
    "masks": "it is a mask",
    "ignore": "the description ignores it",
}
YES = ("1", "1.0", "1,0", "true", "yes", "y", "x")
NO = ("0", "0.0", "0,0", "false", "no", "n", "")
NO_GROUP = ("", "-1", "none", "unknown")


@dataclass
class Reading:
    """What a description makes of a site's files.

    Every file is in a task, is `unlabelled`, is a table in use, or is skipped.
    """

    tasks: Tasks = field(default_factory=dict)
    unlabelled: list[str] = field(default_factory=list)  # by no table and no folder
    groups: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    by_path: set[str] = field(default_factory=set)  # the files that no table labels
    aside: dict[str, str] = field(default_factory=dict)  # why, by file
    tables: set[str] = field(default_factory=set)  # and lists, that are in use
    lost_lines: list[str] = field(default_factory=list)  # which name no one file
    findings: Findings = field(default_factory=Findings)

    @property
    def labels(self) -> Labels:
        """The labels of all tasks together."""
        return {f: name for task in self.tasks.values() for f, name in task.items()}


def read(
    listing: Listing, description: Description, begun: Collection[str] = ()
) -> Reading:
    """Sort a site's files into tasks and labels, as the description says.

    The files of a `begun` task may have been deleted.
    """
    aside, used = set_aside(listing, description), lists_of(description)
    reading = Reading(aside=aside, tables=used)
    listed: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    labelled = False
    for name, task in tables_of(listing, description).items():
        columns = description.columns_of(name)
        lines = _lines(listing, name, columns, task in begun, reading)
        for file, label in lines if columns.gives_labels else ():
            listed[file][task].add(label)
        labelled |= columns.gives_labels
        parts = listing.table(name).parts
        used |= {name, *(part.relative_to(listing.root).as_posix() for part in parts)}

    layouts = Patterns(description.images, anywhere=False)
    grouping = Patterns(str(one) for one in description.group or () if is_pattern(one))
    patients = listing.patients if PATIENT_ID in (description.group or ()) else {}
    unlabelled = Patterns(description.unlabelled)
    no_labels = {*map(loose, description.unlabelled)}
    tasks: Tasks = defaultdict(dict)
    beside_listed = {*map(words.folder, listed)}
    for file in (file for file in listing.files if file not in used):
        waits = file in unlabelled
        fields = {} if waits else layouts.match(file) or {}
        task = fields.get("task", ONLY_TASK if "class" in fields else "")
        labels = {
            task or own: "|".join(sorted(names - {""}))
            for own, names in listed.get(file, {}).items()
        }
        if not labels and "class" in fields:
            labels = {task: fields["class"]}
            reading.by_path.add(file)
        why = aside.get(file, "")
        if not (why or labels):
            why = UNLISTED if labelled else STRAY
            if file in listing.images and (
                waits or words.folder(file) in beside_listed
            ):
                why = _fault(listing, file, [file]) if labelled else ""
        if why:
            reading.findings.skip(file, why)
            continue
        if not labels:
            reading.unlabelled.append(file)
        for task, label in labels.items():
            tasks[task][file] = "" if no_labels and loose(label) in no_labels else label
        if group := (grouping.match(file) or fields).get("group"):
            reading.groups[file].add(f"/{loose(group)}")
        if file in patients:
            reading.groups[file].add(f"patientid/{loose(patients[file])}")

    for name, why in listing.passed.items():
        if not (why == EMPTY and name.partition("/")[0] in begun):
            reading.findings.skip(name, why)
    reading.tasks = {
        task: {file: tasks[task][file] for file in sorted(tasks[task], key=natural)}
        for task in sorted(tasks, key=natural)
    }
    return reading


def lists_of(description: Description, keys: Iterable[str] = ASIDE) -> set[str]:
    """The lists whose files are set aside under these keys."""
    entries = (entry for key in keys for entry in getattr(description, key))
    return {entry[1:] for entry in entries if entry.startswith("@")}


def set_aside(listing: Listing, description: Description) -> dict[str, str]:
    """The files that are not to be trained on, each with the reason."""
    aside: dict[str, str] = {}
    for key, reason in ASIDE.items():
        if entries := getattr(description, key):
            patterns = Patterns(entries)
            aside |= {file: reason for file in listing.files if file in patterns}
    for key, reason in ASIDE.items():
        for name in sorted(lists_of(description, [key])):
            aside = dict.fromkeys(listing.listed(name, aside), reason) | aside
    return aside


def tables_of(listing: Listing, description: Description) -> dict[str, str]:
    """The description's tables, each with its task."""
    patterns = Patterns(description.table, anywhere=False)
    ignored = Patterns(description.ignore)
    return {
        file: fields.get("task") or listing.task_of(file)
        for file in listing.others
        if (fields := patterns.match(file)) is not None and file not in ignored
    }


def check_columns(name: str, table: LabelTable, columns: Iterable[Column]) -> None:
    """Raise a UserError unless the table has each of these columns once."""
    for column in columns:
        if not (places := table.places(column)):
            has = abridged(map(str, table.columns), 12)
            raise UserError(f"{name} has no column {column!r}, only {has}")
        if places[1:]:
            raise UserError(f"{name} has two columns {column!r}; rename one")


def labels_of(table: LabelTable, columns: Columns) -> list[str]:
    """Each line's label. Several have a bar between them."""
    if not columns.one_hot:
        return table.joined(columns.label or (), " ") or [""] * len(table.lines)
    names = [str(table.columns[table.places(one)[0]]) for one in columns.one_hot]
    return [
        "|".join(n for n, cell in zip(names, cells, strict=True) if cell.lower() in YES)
        for cells in zip(*map(table.cells, columns.one_hot), strict=True)
    ]


def is_tested(column: Column, cell: str) -> bool:
    """Whether a split's cell says so, in a word or as a flag such as `is_valid`."""
    flag = words.FLAG.sub("", str(column))
    if cell.lower() in YES:
        return bool(words.ONLY_TEST.fullmatch(flag))
    if cell and cell.lower() in NO:
        return bool(words.TRAIN.fullmatch(flag))
    return bool(words.TEST.fullmatch(cell))


def _lines(
    listing: Listing,
    name: str,
    columns: Columns,
    begun: bool,
    reading: Reading,
) -> list[tuple[str, str]]:
    """A table's files with their labels. It also enters groups and test lines."""
    table, aside, found = listing.table(name), reading.aside, []
    check_columns(name, table, columns.named)
    cells, fits = (
        table.joined(columns.file or (), "/"),
        listing.fits(name, columns.file or ()),
    )
    reasons = _left_out(table, columns)
    groups = {c: table.cells(c) for c in columns.group or () if not is_pattern(c)}
    out: dict[str, str] = {}
    for row, label in enumerate(labels_of(table, columns)):
        files = among(fits[row], aside, tested=row in reasons)
        if row in reasons:
            out |= dict.fromkeys(files if len(files) == 1 else (), reasons[row])
        elif not (why := _fault(listing, cells[row], files)):
            found.append((files[0], label))
            for column, names in groups.items():
                group = loose(names[row]).removesuffix(".0")
                if not (group in NO_GROUP or NO_VALUE.fullmatch(names[row])):
                    reading.groups[files[0]].add(f"{loose(str(column))}/{group}")
        elif not (begun and why == MISSING):
            line = f"line {table.lines[row][0]} of {name} ({clean(cells[row])[:80]})"
            reading.findings.skip(line, why)
            reading.lost_lines.append(line)
    # A test line whose own file is absent must not take a training file of that name.
    trained = {file for file, _ in found}
    aside |= {file: why for file, why in out.items() if file not in trained}
    return found


def _left_out(table: LabelTable, columns: Columns) -> dict[int, str]:
    reasons: dict[int, str] = {}
    if table.is_exported:  # a line without a label is unlabelled only if it came so
        lines = zip(table.cells("label"), table.cells("source"), strict=True)
        for row, (label, source) in enumerate(lines):
            if not label and source in ("person", "dropped"):
                reasons[row] = "it was excluded when the table was written"
    for column in columns.split or ():
        cells = table.cells(column)
        heading = table.columns[table.places(column)[0]]
        if not (tests := {cell for cell in {*cells} if is_tested(heading, cell)}):
            # Under any other heading, a flag marks the lines for testing.
            named = words.TRAIN.fullmatch(words.FLAG.sub("", str(heading)))
            flags = not named and {*map(str.lower, cells)} <= {*YES, *NO}
            tests = {cell for cell in cells if flags and cell.lower() in YES}
        reasons |= {row: FOR_TESTING for row, cell in enumerate(cells) if cell in tests}
    for heading, values in (columns.leave_out or {}).items():
        unwanted = {*map(loose, values)}
        for row, cell in enumerate(table.cells(heading)):
            if loose(cell) in unwanted:
                reasons[row] = f"the description leaves it out by {heading!r}"
    return reasons


def _fault(listing: Listing, cell: str, files: list[str]) -> str:
    if not files:
        return why_missing(cell)
    if files[1:]:
        return f"it fits both {files[0]!r} and {files[1]!r}; write its path"
    path, root = listing.root / files[0], listing.root
    if path.is_symlink() and not path.resolve().is_relative_to(root.resolve()):
        return (
            "it is a link to a file outside the site's folder; copy that in, or link "
            "its whole folder"
        )
    return ""
