"""Find the tables that give labels, groups or splits, among a site's other files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, clean, loose
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.description import Columns, Keys
from fedrnc.data_prep.own.listing import among
from fedrnc.data_prep.own.patterns import Patterns, only
from fedrnc.data_prep.own.proposer.columns import Guess, are_alike, file_columns
from fedrnc.data_prep.own.proposer.draft import FEW, Choice, Draft, Question
from fedrnc.data_prep.own.reader import (
    NO,
    YES,
    Labels,
    check_columns,
    lists_of,
    tables_of,
)
from fedrnc.data_prep.own.words import IDENTIFIER, PLACE, STORE, TEST, TRAIN
from fedrnc.data_prep.readers.file_index import why_missing
from fedrnc.data_prep.readers.label_table import (
    SUFFIXES,
    VAGUE_FILES,
    Column,
    LabelTable,
)
from fedrnc.data_prep.tables import NotThatTableError, heading_of

TO_IGNORE = "To do without it, name it under `ignore` in fedrnc.toml"
COUNTER = re.compile(r"(?i)unnamed.*|index|row|x")
CODE = re.compile(r"[^\W\d_][\w-]*\d[\w-]*")  # as a file's name is
FROM_REVIEW = "it is from the review; give any decisions in it to `fedrnc decide`"


def propose(draft: Draft) -> None:
    """Add each table that says something of the images, with its columns."""
    named = tables_of(draft.listing, draft.given)
    tables = dict(_readable(draft, named))
    for name in _lists(draft, [*tables], named):
        del tables[name]
    guesses = [
        guess
        for name, table in tables.items()
        if (guess := _matched(draft, name, table, name in named, len(tables) > 1))
    ]
    guesses.sort(
        key=lambda one: (one.name not in named, not _is_plain(one), not one.likely)
    )

    found: dict[str, Keys] = {}
    sources: list[tuple[Guess, Labels]] = []
    for guess in guesses:
        keys = _label_keys(draft, guess, guess.name in named, sources)
        said = Columns.model_validate(guess.said.keys | keys)
        if said.gives_labels or guess.name in named:
            check_columns(guess.name, guess.table, said.named)
        else:  # what is said of all tables is meant for those with labels
            said = Columns.model_validate(_own_keys(guess, said))
        labels = guess.labels(said.keys) if said.gives_labels else None
        rest = replace(guess, said=said).rest(labels)
        if labels is not None:
            sources.append((guess, _by_file(guess, labels)))
            draft.listed |= {*guess.files} - {""}
            _note_odd_cells(draft, guess, said)
        elif not (
            rest or guess.name in named or said.group or said.split or said.leave_out
        ):
            draft.unread.setdefault(guess.name, f"{guess.name} gives no labels")
            draft.findings.skip(guess.name, "the labels come from elsewhere")
            continue
        found[guess.name] = said.keys | rest
    _add(draft, found, named)


def _own_keys(guess: Guess, said: Columns) -> Keys:
    keys = said.keys
    for key in ("group", "split", "leave-out"):
        if not all(guess.table.places(column) for column in keys.get(key, ())):
            keys[key] = {} if key == "leave-out" else []
    return keys


def _readable(draft: Draft, named: dict[str, str]) -> Iterator[tuple[str, LabelTable]]:
    """The files that can be read as tables, less those that go with a single image."""
    listing = draft.listing
    stems = {
        *map(words.stem, listing.images),
        *(f.rpartition("/")[2] for f in listing.images),
    }
    files = [f for f in listing.others if words.suffix(f) in SUFFIXES]
    spoken_for = {*draft.aside, *named, *lists_of(draft.given)}
    files = [file for file in files if file not in spoken_for]
    sidecars = {file for file in files if words.stem(file) in stems and "/" in file}
    tables = {name: listing.table(name) for name in named}
    for name in (f for f in files if len(sidecars) <= FEW or f not in sidecars):
        if words.SUBMISSION.fullmatch(words.stem(name)):
            draft.findings.skip(name, "it holds no true labels")
            continue
        try:
            table = listing.table(name)
        except NotThatTableError as error:
            draft.unread[name] = str(error)
            continue
        except UserError as error:
            raise UserError(f"{error}. {TO_IGNORE}") from error
        decided = "decision" in table.headings and any(table.cells("decision"))
        if decided or {"suggestedlabel", "labelledas"} & {*table.headings}:
            draft.findings.skip(name, FROM_REVIEW)
        elif {"annotations", "data"} <= {*table.headings}:
            draft.unread[name] = (
                f"{name} is Label Studio's full export; export JSON-MIN or CSV instead"
            )
        else:
            tables[name] = table
    parts = {part for table in tables.values() for part in table.parts}
    return ((n, table) for n, table in tables.items() if listing.root / n not in parts)


def _lists(draft: Draft, names: list[str], named: dict[str, str]) -> Iterator[str]:
    """Take up the lists of images that are not for training, and yield their names."""
    listing = draft.listing
    trains = [name for name in names if TRAIN.fullmatch(words.stem(name))]
    for name in draft.open(name for name in names if name not in named):
        tested = TEST.fullmatch(words.stem(name)) and name not in trains
        if not (tested or words.BANNED.search(words.stem(name))):
            continue
        files = draft.open(listed := listing.listed(name, draft.aside))
        twice = any(
            2 * len(listing.listed(train, ()).intersection(files)) > len(files)
            for train in (trains if files and tested else ())
        )
        # Its own images may be absent, and numbered like those for training.
        numbered = twice and all(
            any(map(TRAIN.fullmatch, f.split("/")[:-1])) for f in files
        )
        if not listed:
            draft.unread[name] = f"no line of {name} names a file of the site"
        elif numbered or not files:
            draft.findings.skip(name, "it lists images that are not for training")
        elif tested and not twice and (trains or len(listing.table(name).columns) == 1):
            draft.add({"test": [f"@{name}"]})
        else:
            raise Question(
                f"Are the {len(files):,} images in {name} to be left out of training?",
                [
                    Choice("they are", {"test" if tested else "ignore": [f"@{name}"]}),
                    Choice("it is a table like any other", {"keep": [only(name)]}),
                ],
                files,
            )
        yield name


def _matched(
    draft: Draft, name: str, table: LabelTable, named: bool, several: bool
) -> Guess | None:
    """The table with the file on each of its lines, unless it names none."""
    listing, said = draft.listing, draft.given.columns_of(name)
    chosen = said.file and (named or all(map(table.places, said.file)))
    ways = [said.file] if said.file and chosen else file_columns(table)
    for columns in ways:
        check_columns(name, table, columns if chosen else ())
        fits = [
            among(f, draft.aside, tested=False) for f in listing.fits(name, columns)
        ]
        files = [fit[0] if len(fit) == 1 else "" for fit in fits]
        if any(
            f in listing.images or table.is_plain
            for f in draft.open(filter(None, files))
        ):
            if not chosen and said.file and not several:
                check_columns(name, table, said.file)
            if not chosen:
                _ask_if_row_numbers(draft, name, columns[0], files, several)
            said = said.model_copy(update={"file": columns})
            return Guess(name, table, said, files, partial(_answer, name, several))
    base = listing.base_of(name)
    emptied = not any(f.startswith(f"{base}/" if base else "") for f in draft.images)
    if listing.task_of(name) in draft.begun and ways and (emptied or not base):
        said = said.model_copy(update={"file": ways[0]})
        if named or table.is_plain:  # its images have been deleted
            nothing = [""] * len(table.lines)
            return Guess(name, table, said, nothing, partial(_answer, name, several))
    why = _why_none(draft, name, table, ways)
    if named or table.is_plain:
        raise UserError(f"{why}. {TO_IGNORE}")
    draft.unread[name] = why
    return None


def _ask_if_row_numbers(
    draft: Draft, name: str, column: Column, files: list[str], several: bool
) -> None:
    """Ask which column names the images, if the chosen one may be row numbers.

    An `id` of mere numbers may fit by chance, where another column names files.
    """
    table = draft.listing.table(name)
    if heading_of(str(column)) not in VAGUE_FILES or not all(
        map(str.isdecimal, table.cells(column))
    ):
        return
    for other in table.columns[:20]:
        cells = table.cells(other)
        counter = isinstance(other, int) or COUNTER.fullmatch(other)
        if other == column or counter or not FEW < len({*cells}) == len(cells):
            continue
        fits = ["".join(fit[:1]) for fit in draft.listing.fits(name, [other])]
        works = 2 * sum(map(bool, fits)) > len(fits)
        if fits != files and (works or all(map(CODE.fullmatch, cells))):
            raise Question(
                f"Does {column!r} or {other!r} in {name} name the images?"
                + ("" if works else f" No file is named like {cells[0][:80]!r}."),
                [
                    Choice(
                        f"{one!r} does, so the first line is about {theirs[0]!r}",
                        _answer(name, several, {"file": [one]}),
                    )
                    for one, theirs in [(other, fits)] * works + [(column, files)]
                ],
                [*filter(None, files)],
            )


def _why_none(
    draft: Draft, name: str, table: LabelTable, ways: list[list[Column]]
) -> str:
    if table.header and not table.lines:
        return f"{name} has a header but no line below it; fill it in"
    if not table.lines:
        return f"{name} is empty"
    if not ways:
        return (
            f"{name} has no column of files; head one `file`, or name it in fedrnc.toml"
        )
    row, cell = next(
        ((i, c) for i, c in enumerate(table.joined(ways[0], "/")) if c), (0, "")
    )
    why, ending = why_missing(cell), words.suffix(cell)
    endings = {*map(words.suffix, draft.listing.images)}
    if fits := draft.listing.fits(name, ways[0])[row]:
        why = draft.aside.get(fits[0], f"it fits {abridged(fits, 2)}; write its path")
    elif "://" in cell and table.header:
        why = "no file is named so; if another column names them, give it as `file`"
    elif ending[1:].isalpha() and endings and ending not in endings:
        why = f"no {ending} file exists, only {abridged(sorted(endings))}"
    return (
        f"no line of {name} names a file that can be used ({clean(cell)[:80]}: {why})"
    )


def _answer(name: str, several: bool, keys: Keys) -> Keys:
    return {"columns": {name: keys}} if several else keys


def _is_plain(guess: Guess) -> bool:
    return guess.table.is_plain and words.suffix(guess.name) in (".csv", ".tsv")


def _by_file(guess: Guess, labels: list[str]) -> Labels:
    return {f: label for f, label in zip(guess.files, labels, strict=True) if f}


def _label_keys(
    draft: Draft, guess: Guess, named: bool, sources: list[tuple[Guess, Labels]]
) -> Keys:
    """Where a table has its labels. Empty lists say that they come from elsewhere."""
    said, name, files = guess.said, guess.name, {*guess.files} - {""}
    none: Keys = {"label": [], "one-hot": []} if said.one_hot else {"label": []}
    chosen = said.label is not None or said.one_hot is not None
    if chosen and (named or name in draft.given.columns or not said.gives_labels):
        return {}
    has_them = chosen and all(map(guess.table.places, said.label or said.one_hot or ()))
    ways = [said.keys] if has_them else guess.likely
    ours = _by_file(guess, guess.labels(ways[0])) if ways else {}
    for other, theirs in sources:
        if 2 * len(shared := files & theirs.keys()) > len(files) and not named:
            same = not ours or are_alike(
                *([one[f] for f in shared] for one in (ours, theirs))
            )
            if same or draft.given.table or (_is_plain(other) and not _is_plain(guess)):
                return none
            raise Question(
                f"Does {other.name} or {name} give the labels? They differ.",
                [
                    Choice(f"{other.name} does", {"ignore": [only(name)]}),
                    Choice(f"{name} does", {"ignore": [only(other.name)]}),
                ],
                shared,
            )
    if not (named or has_them):
        if not (guess.table.is_plain or guess.others):
            return none
        unknown = not (guess.table.header and ways)
        if unknown and 10 * len(files) < len(draft.images):
            return none
        if (folders := class_folders(files)) and _folders_win(draft, guess, folders):
            return none
    if draft.given.table and not named:
        raise Question(
            f"Does {name} give labels too? The description does not speak of it.",
            [
                Choice("it does", {"table": [name]}),
                Choice("it does not", {"ignore": [only(name)]}),
            ],
        )
    telling = words.LABELS.search(stem := words.stem(name)) or TRAIN.fullmatch(stem)
    if telling and not ways and len(guess.table.columns) == 2:
        ways = guess.possible
    if chosen or len(ways) == 1:
        return {} if chosen else ways[0]
    if not (choices := guess.label_choices()):
        raise UserError(
            f"{name} has no column of labels, only "
            f"{abridged(map(str, guess.table.columns), 8)}; add one"
        )
    if sources or class_folders(files):
        choices.append(Choice("none does", guess.answer(none)))
    raise Question(f"Which column of {name} holds the labels?", choices, files)


def class_folders(files: set[str]) -> Labels:
    """Each file's folder, if those might be classes."""
    names = {}
    for folder in {*map(words.folder, files)}:
        parts = (
            p for p in folder.split("/")[::-1] if not words.is_any(p, STORE, TRAIN)
        )
        names[folder] = clean(next(parts, ""))
    classes = {*names.values()} - {""}
    if len(classes) < 2 or any(words.is_any(c, PLACE, IDENTIFIER) for c in classes):
        return {}
    return {file: names[words.folder(file)] for file in files}


def _folders_win(draft: Draft, guess: Guess, folders: Labels) -> bool:
    """Whether the folders give the labels, and not this table.

    A table may only describe images whose classes are their folders.
    """
    if layouts := [one for one in draft.given.images if "{class}" in one]:
        patterns = Patterns(layouts, anywhere=False)
        if not (found := {f: m["class"] for f in folders if (m := patterns.match(f))}):
            return False
        folders = found
    names = {*map(loose, folders.values())}
    ways = guess.likely or [
        keys
        for keys in guess.possible
        if names.intersection(map(loose, guess.others[keys["label"][0]]))
    ]
    telling = words.LABELS.search(words.stem(guess.name))
    if not ways:
        return bool(layouts) or not (telling and guess.possible)
    each = [_by_file(guess, guess.labels(keys)) for keys in ways]
    theirs = [*folders.values()]
    if (layouts or not ((guess.table.header and guess.likely) or telling)) and any(
        are_alike([labels[file] for file in folders], theirs) for labels in each
    ):
        return True
    agreeing = sum(loose(each[0][f]) == loose(name) for f, name in folders.items())
    # A table that files most images under other folders' names may hold predictions.
    rival = not names.isdisjoint(map(loose, each[0].values()))
    outranks = (
        telling or 2 * agreeing > len(folders) or (_is_plain(guess) and not rival)
    )
    if outranks and not (layouts or words.GUESSES.search(words.stem(guess.name))):
        return False
    classes = abridged(sorted({*theirs}), 3)
    raise Question(
        f"Do the folders ({classes}) or does {guess.name} give the labels?",
        [
            Choice("the folders do", guess.answer({"label": []})),
            *(
                c._replace(meaning=f"the table does; {c.meaning}")
                for c in guess.label_choices()
            ),
        ],
        folders,
    )


def _note_odd_cells(draft: Draft, guess: Guess, said: Columns) -> None:
    for column in said.one_hot or ():
        cells = zip(guess.table.lines, guess.table.cells(column), strict=True)
        if odd := [(n, c) for (n, _), c in cells if c.lower() not in (*YES, *NO)]:
            draft.findings.notices.append(
                f"{len(odd):,} cell(s) under {column!r} in {guess.name} are neither 0 "
                f"nor 1, and count as 0, such as {odd[0][1]!r} on line {odd[0][0]}"
            )


def _add(draft: Draft, found: dict[str, Keys], named: dict[str, str]) -> None:
    """Add the tables and their columns to the draft.

    What all tables share is said once, and a pattern covers the tasks to come.
    """
    new = [name for name in found if name not in named]
    for name in (
        new[:1] if all(words.TASK.fullmatch(words.folder(n)) for n in new) else ()
    ):
        pattern = f"*/{name.rpartition('/')[2]}"
        fitting = Patterns([pattern], anywhere=False)
        if {file for file in draft.listing.files if file in fitting} == {*new}:
            new = [pattern]
    draft.add({"table": new})
    each = [*found.values()]
    if each and all(keys == each[0] for keys in each) and not draft.given.columns:
        draft.add(each[0])
    elif each:
        draft.add({"columns": found})
