"""Tell what a table's columns are for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fedrnc.base.names import abridged, loose
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.description import Columns, Keys
from fedrnc.data_prep.own.proposer.draft import FEW, Choice, Question, spread
from fedrnc.data_prep.own.reader import NO, YES, is_tested, labels_of
from fedrnc.data_prep.readers.grids import NESTED
from fedrnc.data_prep.readers.label_table import (
    FILES,
    LABELS,
    VAGUE_FILES,
    Column,
    LabelTable,
)
from fedrnc.data_prep.tables import heading_of

FOLDERS = ("relativepath", "directory", "folder")  # as camera-trap programs have them
SPLITS = ("split", "subset", "partition", "usage", "traintest", "datasplit")
BOXES = re.compile(
    r"b?box(es)?|bbox(x|x1|left)|boundingbox|xmin|xtl|x1|xcenter|objects"
)
_NUMBER = "(u?id|no|nr|num|number|code|name|key)"
GROUP = re.compile(
    rf"({words.OWNER}|study|studyinstance|exam|event|group|part|animal|individual"
    rf"|video|burst|serial|series|wafer|plant|eye){_NUMBER}|patient|lesion|mrn|pid"
)
MAYBE_GROUP = re.compile(
    rf"{words.OWNER}|study|exam|event|group|part|individual|video|burst|serial|episode"
    r"|visit|encounter|capture|.*(event|burst|sequence)|.*patient.*(id|nr|no|nummer|number)"
)
ANY_ID = re.compile(r".+([ _.-](?i:u?id)|[a-z]I[dD])")
NO_GROUP = re.compile(
    r".*(class|label|categor|species|taxon|annotat|user|project|task|job|camera|site"
    r"|deployment|location|licen[sc]e|valid|reader|rater|image|media|file).*"
)
LABEL = re.compile("(?i)label|class|diagnos|species|categor")
DROPPED = re.compile(
    "(?i)excluded?|ignored?|rejected|discard(ed)?|deleted?|removed?|withdrawn"
)
UNWANTED = re.compile(r"(is|to)?(exclude|ignore|skip|discard|delete|remove)d?(flag)?")
STATE = re.compile("status|state|review|qc|quality|action|flag|note|comment|remark")
WANTED = re.compile(r"(is)?(included?|use|usable|keep|gradable)")


def file_columns(table: LabelTable) -> list[list[Column]]:
    """List the columns, alone or joined, that may name a line's file.

    An id never stands in for a path that fits nothing.
    """
    usual, paths = _headed(table, FILES), table.paths
    clear = [c for c in usual[:1] if heading_of(str(c)) not in VAGUE_FILES]
    columns = [*dict.fromkeys([*clear, *(c for c in usual if c in paths), *paths])]
    if not columns:
        vague = [c for c in usual if not _are_numbers(table.cells(c))] or usual
        first = [c for c in table.columns[:1] if not _are_numbers(table.cells(c))]
        columns = vague[:1] or first
    joined = [
        [f, c] for f in _headed(table, FOLDERS)[:1] for c in columns[:1] if c != f
    ]
    return joined + [[column] for column in columns]


def _headed(table: LabelTable, headings: Sequence[str]) -> list[Column]:
    found = (table.headings.index(h) for h in headings if h in table.headings)
    return [table.columns[place] for place in found]


def _are_numbers(cells: list[str]) -> bool:
    some = spread([*filter(None, cells)], 100)
    return 2 * sum(bool(re.fullmatch(r"[-+\d.,eE]+", c)) for c in some) > len(some)


def are_alike(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether two columns part the lines in the same way, under whatever names."""
    return len({*zip(ours, theirs, strict=True)}) == len({*ours}) == len({*theirs})


@dataclass
class Guess:
    """Guesses what the columns of the table `name` are for.

    `answer` makes keys hold for that table.
    """

    name: str
    table: LabelTable
    said: Columns  # its file columns are known
    files: list[str]
    answer: Callable[[Keys], Keys]

    @cached_property
    def others(self) -> dict[Column, set[str]]:
        """The values of each column that has some, and is not yet spoken for."""
        taken = {p for column in self.said.named for p in self.table.places(column)}
        columns = (c for i, c in enumerate(self.table.columns) if i not in taken)
        values = {c: {*self.table.cells(c)} - {"", NESTED} for c in columns}
        return {column: some for column, some in values.items() if some}

    @cached_property
    def splits(self) -> list[Column]:
        """The columns that mark some lines for testing, and not all."""
        found = []
        for column, values in self.others.items():
            tests = {v for v in values if len(values) < 10 and is_tested(column, v)}
            heading = heading_of(str(column))
            if not tests or heading in LABELS:
                continue
            share = fmean(cell in tests for cell in self.table.cells(column))
            if {*map(str.lower, values)} <= {*YES, *NO}:
                fits = share <= 0.5  # or else `valid` may mean that an image is good
            else:
                fits = share < 1 and (
                    heading in (*SPLITS, "set", "dataset")
                    or all(map(words.ONLY_TEST.fullmatch, values))
                    or any(map(words.TRAIN.fullmatch, values))
                )
            found += [column] if fits else []
        return found

    @cached_property
    def likely(self) -> list[Keys]:
        """The ways to the labels that the headings suggest, the best first."""
        table = self.table
        if not table.header:
            ids = len(table.lines) if len(table.lines) > FEW else 0
            columns = (c for c, values in self.others.items() if len(values) != ids)
            return [{"label": [c]} for c in columns if c not in self.splits]
        known = [c for c in _headed(table, LABELS) if c not in (self.said.file or ())]
        known = [c for c in known if c in self.others] or known[:1]
        if not known:
            return self._one_hot
        if table.is_exported:
            return [{"label": _headed(table, ("label",))}]
        # Beside a genus, `class` is a rank, and `species` is half a name.
        if "genus" in table.headings:
            if whole := [
                c
                for c in _headed(table, ("commonname", "scientificname"))
                if c in self.others
            ]:
                return [{"label": whole[:1]}]
            if len(both := _headed(table, ("genus", "species"))) == 2:
                return [{"label": both}, *({"label": [column]} for column in known)]
        names, first = self.others.get(known[0], set()), table.cells(known[0])
        worded = not (_are_numbers([*names]) or {*map(str.lower, names)} <= {*YES, *NO})
        known += [
            column
            for column, values in self.others.items()
            if (
                LABEL.search(str(column))
                or (worded and not words.GUESSES.search(str(column)))
            )
            and 2 * len(values & names) > len(values)
            and column not in known
        ]
        rivals = [c for c in known[1:] if not are_alike(first, table.cells(c))]
        return [{"label": [column]} for column in known[:1] + rivals]

    @cached_property
    def _one_hot(self) -> list[Keys]:
        """List the ways to read the labels from a column for each class.

        Other ways are added if those columns may be mere flags.
        """
        table, flags = self.table, []
        for column in table.columns:
            cells = [cell.lower() for cell in table.cells(column)]
            odd = sum(cell not in (*YES, *NO, "-1", "-1.0") for cell in cells)
            spoken = column in self.splits or column in self.said.named
            if isinstance(column, str) and not spoken and 5 * odd < len(cells):
                flags.append(column)
        if len(flags) < 2:
            return []
        labels = self.labels({"one-hot": flags})
        alone = [label for label in labels if label and "|" not in label]
        if len(alone) < 0.5 * len(labels):
            return []
        if never_alone := {*"|".join({*labels}).split("|")} - {*alone, ""}:
            classes = [column for column in flags if column not in never_alone]
            return [{"one-hot": classes}, {"one-hot": flags}]
        # Two or three flags may exclude each other by chance.
        worded = [
            keys
            for keys in (self.possible if len(flags) < 4 else ())
            if keys["label"][0] not in flags
            and not _are_numbers(table.cells(keys["label"][0]))
        ]
        truths = any("true" in map(str.lower, self.others.get(c, ())) for c in flags)
        if len({*alone}) < 2 or len(alone) < (1 if truths else 0.75) * len(labels):
            return [*(worded or [{"label": flags[:1]}]), {"one-hot": flags}]
        return [{"one-hot": flags}, *(worded if truths else ())]

    @property
    def possible(self) -> list[Keys]:
        """Every column whose values repeat as labels do."""
        most = max(2, 0.8 * len(self.table.lines))
        return [
            {"label": [column]}
            for column, values in self.others.items()
            if 1 < len(values) <= most and column not in self.splits
        ]

    def labels(self, keys: Keys) -> list[str]:
        """Each line's label under some keys."""
        return labels_of(self.table, Columns.model_validate(keys))

    def label_choices(self) -> list[Choice]:
        """A choice for each way to the labels, with a few of the classes."""
        likely = self.likely
        ways = (
            likely
            if likely[1:]
            else likely + [k for k in self.possible if k not in likely]
        )
        return [
            Choice(
                "the classes are "
                + abridged((n[:30] for n in dict.fromkeys(self.labels(keys)) if n), 4),
                self.answer(keys),
            )
            for keys in ways[:12]
        ]

    def rest(self, labels: list[str] | None) -> Keys:
        """Find the columns for splits and groups.

        A table with `labels` may have boxes, which raises a Question.
        """
        keys: dict[str, list[Column]] = {}
        if self.said.split is None:
            keys["split"] = self.splits
        if self.said.group is None:
            keys["group"] = self._groups(labels)
        if self.said.leave_out is None:
            self._ask_what_to_leave_out()
        boxes = [c for c in self.table.columns if BOXES.fullmatch(heading_of(str(c)))]
        if labels and not self.said.boxes and any(self.table.joined(boxes, "")):
            raise Question(
                f"{self.name} labels boxes within the images, and FedRNC learns from "
                "whole images. If the boxes are small, cut them out into files first.",
                [
                    Choice(
                        "an image gets the label of its boxes, if they have only one",
                        self.answer({"boxes": "ignore"}),
                    )
                ],
                self.files,
            )
        return {key: columns for key, columns in keys.items() if columns}

    def _groups(self, labels: list[str] | None) -> list[Column]:
        sure, maybe = [], []
        names = self.table.joined(self.said.file or (), "/")
        for column, values in self.others.items():
            heading, cells = heading_of(str(column)), self.table.cells(column)
            pairs = {pair for pair in zip(cells, names, strict=True) if pair[0]}
            if not 1 < len(values) < len(pairs):
                continue
            if GROUP.fullmatch(heading):
                sure.append(column)
            elif MAYBE_GROUP.fullmatch(heading) or (
                ANY_ID.fullmatch(str(column)) and not NO_GROUP.fullmatch(heading)
            ):
                maybe += [] if labels and are_alike(cells, labels) else [column]
        if sure or not maybe:
            return sure
        raise Question(
            f"Do the images with one {' or '.join(map(repr, maybe))} in {self.name} "
            "belong together, as those of one patient do?",
            [
                *(
                    Choice(
                        f"keep each {c} on one side of a split",
                        self.answer({"group": [c]}),
                    )
                    for c in maybe
                ),
                Choice("they do not", self.answer({"group": []})),
            ],
            self.files,
        )

    def _unwanted(self, column: Column) -> list[list[str]]:
        """The values of a column that may mark lines as not for training."""
        heading, values = heading_of(str(column)), sorted(self.others[column])
        if len(values) > 5 or column in self.splits or self.table.is_exported:
            return []
        yes, no = ([v for v in values if v.lower() in some] for some in (YES, NO))
        if UNWANTED.fullmatch(heading):
            return [yes] if yes else []
        if STATE.search(heading) and (dropped := [*filter(DROPPED.fullmatch, values)]):
            return [dropped]
        if WANTED.fullmatch(heading):
            return [no] if yes and no else []
        split = heading in SPLITS or any(is_tested(column, v) for v in yes + no)
        if not (split and values[1:] and self.said.split is None):
            return []
        if all(map(words.TRAIN.match, values)):
            return []
        return [[value] for value in values] + ([values[1:]] if values[2:] else [])

    def _ask_what_to_leave_out(self) -> None:
        for column in self.others:
            if not (offers := self._unwanted(column)):
                continue
            raise Question(
                f"Does {column!r} in {self.name} mark lines that are not for training?",
                [
                    *(
                        Choice(
                            f"leave out those with {' or '.join(map(loose, some))}",
                            self.answer({"leave-out": {column: some}}),
                        )
                        for some in offers
                    ),
                    Choice(
                        "train on all", self.answer({"leave-out": {}}), doubtful=True
                    ),
                ],
                self.files,
            )
