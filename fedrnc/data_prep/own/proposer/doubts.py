"""Ask about what a reading leaves unexplained, and about doubtful classes."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from string import ascii_lowercase

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, clean, loose
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.patterns import Patterns, only
from fedrnc.data_prep.own.proposer.draft import (
    FEW,
    Choice,
    Draft,
    Question,
    without_labels,
)
from fedrnc.data_prep.own.proposer.tables import class_folders
from fedrnc.data_prep.own.reader import FOR_TESTING, Labels, Reading
from fedrnc.data_prep.own.words import IDENTIFIER, PLACE, STORE, TEST, TRAIN, is_any
from fedrnc.data_prep.readers.grids import of_workbook
from fedrnc.data_prep.readers.label_table import SUFFIXES

OPAQUE = (".xls", ".xlsm", ".ods", ".numbers", ".parquet", ".mat", ".ddb")
KINDS = (*SUFFIXES, *OPAQUE, ".yaml", ".yml", ".arff")
TELLING = re.compile(rb"(?i)label|class|species|categor|relativepath")
MARKED = re.compile(rb"(?i)label|class|<object>|bbox|^\d+( [\d.]+){4}")  # or YOLO's
OWNERS = re.compile(
    rb"(?i)\A\W*(patient|subject|participant|case)[ _]?(id|name)?\W*[,;\t]"
)
PARTS, LETTERS = {b"train", b"test"}, ascii_lowercase.encode() + b"_-"
NOT_READ = "is not read; put a CSV table of file and label in the task's folder"
LOOK_AT = 2**18  # bytes of each file


def raise_any(draft: Draft, reading: Reading) -> None:
    """Raise the first Question that the reading leaves open."""
    labels = {f: c for f, c in reading.labels.items() if f in draft.listing.images}
    by_path = {file: name for file, name in labels.items() if file in reading.by_path}
    _check_patterns(draft)
    _unread_splits(draft, reading, labels)
    _unread_files(draft, reading, by_path, labels)
    _no_classes(draft, by_path, labels)
    _waiting(draft, labels)
    _left_over(draft, reading, labels)
    classes = {*labels.values()} - {""}
    if len(classes) == 1 and FOR_TESTING in reading.aside.values():
        draft.findings.notices.append(
            f"the part for training has only one class, {min(classes)!r}; to train on "
            "the test images too, name them under `keep` in fedrnc.toml"
        )


def _check_patterns(draft: Draft) -> None:
    """Refuse or warn of a pattern that fits no file.

    It is likely mistyped, unless its files were deleted.
    """
    for key in ("images", "table", "test", "masks", "ignore"):
        needed, patterns = key in ("images", "table"), getattr(draft.given, key)
        for pattern in (one for one in patterns[:50] if not one.startswith("@")):
            fitting = Patterns([pattern], anywhere=not needed)
            if not any(file in fitting for file in draft.listing.files):
                fault = f"the description's {key} = {pattern!r} fits no file"
                if needed and not (draft.begun or patterns[1:]):
                    raise UserError(f"{fault}; write it from the site's folder")
                draft.findings.notices.append(fault)


def _unread_splits(draft: Draft, reading: Reading, labels: Labels) -> None:
    """Ask about a file that may split or label the images by patient or by number."""
    if not draft.unread:
        return
    groups = {group for file in labels for group in reading.groups.get(file, ())}
    owners = _names(group.partition("/")[2] for group in groups)
    classes = _names(labels[file] for file in labels if file in reading.by_path)
    for file in draft.open(islice(draft.unread, 200)) if labels else ():
        start = _start_of(draft.listing.root / file) or b""
        found, lines = {*_words(start)}, start.splitlines()
        named = sum(
            any(owners & {word, word.lstrip(LETTERS)} for word in _words(line))
            for line in lines[:100]
        )
        if words.SPLIT.search(words.stem(file)) or found >= PARTS:
            per_image = "split" in file.lower() and (
                len(lines) - len(draft.images) in (0, 1) or len(start) > LOOK_AT / 2
            )
            if file not in reading.tables and (
                per_image or 2 * named > len(lines[:100])
            ):
                raise Question(
                    f"{file} may say which images are for testing, but it does not "
                    "name their files. To leave them out, list those in test.txt.",
                    [Choice("train on all", {"ignore": [only(file)]})],
                    labels,
                )
        firsts = {w for line in lines for w in _words(re.split(rb"[,;\t]", line)[0])}
        if OWNERS.search(start[:100]) and 2 * len(classes & firsts) > len(classes):
            raise Question(
                f"Are the folders ({abridged(sorted({*labels.values()}), 3)}) classes? "
                f"{file} has them as patients or the like. To use its labels, give it "
                "a line for each image.",
                [Choice("they are classes", {"ignore": [only(file)]}, doubtful=True)],
                labels,
            )


def _names(texts: Iterable[str]) -> set[bytes]:
    """Collect the last word of each text."""
    return {w for text in {*texts} for w in _words(text.encode(errors="replace"))[-1:]}


def _unread_files(
    draft: Draft, reading: Reading, by_path: Labels, labels: Labels
) -> None:
    """Ask about unread files that may hold the labels.

    Folders' names must not pass for labels while the real ones lie unread.
    """
    listing, classes = draft.listing, sorted({*by_path.values()})
    images = [*by_path] if labels else draft.images
    used = {*draft.findings.skipped, *reading.tables}
    files = draft.open(
        f for f in listing.others if words.suffix(f) in KINDS and f not in used
    )
    if not (images and files):
        return
    dubious = len(classes) < 2 or any(is_any(c, PLACE, STORE) for c in classes)
    stems = {*map(words.stem, images)}
    own = [file for file in files if words.stem(file) in stems and "/" in file]
    if len(own) > FEW and (
        dubious or MARKED.search(_start_of(listing.root / own[0]) or b"")
    ):
        endings = [f"*{ending}" for ending in sorted({*map(words.suffix, own)})]
        raise Question(
            f"{len(own):,} images have annotations of their own, such as {own[0]}, "
            "which are not read. To use them, export them as one table or as COCO.",
            [Choice("they do not matter", {"ignore": endings}, doubtful=dubious)],
            images,
        )
    names = _names(stems)
    for file in islice((f for f in files if words.stem(f) not in stems), 200):
        start, name = _start_of(listing.root / file), file.rpartition("/")[2]
        telling = words.LABELS.search(name) or (start and TELLING.search(start[:300]))
        splits = re.search(r"(?i)split|(?<![a-z])(test|val)", name)
        names_them = start is None or _names_the_images(start, names)
        reason = draft.unread.get(file, f"{file} {NOT_READ}")
        stores = not labels or all(is_any(one, STORE) for one in classes)
        if splits and names_them and start and {*_words(start)} >= PARTS:
            reason = f"{file} is not read; list the images for testing in test.txt"
        if stores and (names_them or (telling and file in draft.unread)):
            raise UserError(reason)
        if names_them and (dubious or telling or splits):
            raise Question(
                f"{reason}. Are the folders ({abridged(classes, 3)}) all that matters?",
                [Choice("they are", {"ignore": [only(file)]}, doubtful=dubious)],
                images,
            )


def _start_of(path: Path) -> bytes | None:
    """The text that a file starts with, or None if we cannot see into it."""
    try:
        if not path.is_file():
            return b""
        if path.suffix.lower() == ".xlsx":
            lines = (line for sheet in of_workbook(path) for _, line in sheet)
            return " ".join(map(" ".join, islice(lines, 5000))).encode(errors="replace")
        with path.open("rb") as file:
            start = file.read(LOOK_AT).replace(b"\0", b"")
    except (UserError, OSError):
        return None
    return None if path.suffix.lower() in OPAQUE else start


def _names_the_images(text: bytes, names: set[bytes]) -> bool:
    found = names & {*_words(text)}
    plain = sum(not name.isdigit() or len(name) > 2 for name in found)  # any text has 1
    half = (len(names) + 1) // 2
    return half > 0 and (plain >= min(5, half) or len(found) >= min(50, half))


def _words(text: bytes) -> list[bytes]:
    return re.findall(rb"[\w-]+", text.lower())


def _no_classes(draft: Draft, by_path: Labels, labels: Labels) -> None:
    """Question or refuse class folders named like stores, cameras or patients."""
    if draft.given.images:
        return
    classes = sorted({name for name in by_path.values() if name not in draft.kept})
    stores = classes and all(is_any(name, STORE, TRAIN, TEST) for name in classes)
    files = [*by_path] or [f for f in draft.images if f not in draft.waiting]
    if files and (stores or not labels):
        if choices := _by_names(files):
            text = "Do the images' names give their classes?"
            raise Question(text, [*choices, without_labels(files)], files)
        if stores:
            raise Question(
                f"Is it right that the images in {abridged(classes)} have no labels? "
                "That is hardly the name of a class. If they have, add a table of file "
                "and label, or class folders.",
                [without_labels(files)],
                files,
            )
    if classes and 2 * sum(is_any(c, PLACE, IDENTIFIER) for c in classes) > len(
        classes
    ):
        raise Question(
            f"Are {abridged(classes, 3)} classes? They are named like cameras, dates "
            "or patients. If they are not, add a table of file and label.",
            [
                Choice("they are classes", {"images": draft.description.images}),
                without_labels(by_path),
            ],
            by_path,
        )


def _by_names(files: list[str]) -> list[Choice]:
    """Offer ways to take classes from names such as `cat.1.jpg` and `dog.2.jpg`."""
    choices = []
    for gap in ("_", ".", "-", " "):
        layout = f"**/{{class}}{gap}{{number}}.*"
        patterns = Patterns([layout], anywhere=False)
        found = Counter(m["class"] for file in files if (m := patterns.match(file)))
        if 2 * found.total() > len(files) and 1 < len(found) <= len(files) / 2:
            text = f"the classes are {abridged(found, 4)}"
            choices.append(Choice(text, {"images": [layout]}))
    return choices


def _waiting(draft: Draft, labels: Labels) -> None:
    classes = {*labels.values()} - {""}
    for name in sorted(classes):
        unknown = name in ("-1", "-1.0") and len(classes) > 2
        if (unknown or words.WAITING.fullmatch(clean(name))) and clean(
            name
        ) not in draft.kept:
            files = [file for file, label in labels.items() if label == name]
            vague = re.match("(?i)un(known|identified|certain)|-1", name)
            raise Question(
                f"Is {name!r} a class, or do its {len(files):,} image(s) lack a label?",
                [
                    Choice("they have no label", {"unlabelled": [name]}),
                    Choice("it is a class", {"keep": [name]}, doubtful=not vague),
                ],
                files,
            )


def _left_over(draft: Draft, reading: Reading, labels: Labels) -> None:
    """Ask about the images that the reading leaves without a label.

    A table may leave some images unlabelled. Other images need explaining.
    """
    given, waiting = draft.given, draft.waiting
    left = [f for f in draft.images if f not in labels and f not in waiting]
    left = [file for file in left if file not in reading.aside]
    if len(left) <= FEW:
        return
    # A stored run has always left them out, unless they are new to a description.
    if draft.learned and not given.images and draft.learned.keys().isdisjoint(left):
        return
    folders = {*map(words.folder, labels)}
    apart = [file for file in left if words.folder(file) not in folders]
    patterns = _covering(left, labels)
    choices = [Choice("they have no label yet", {"unlabelled": patterns})]
    if len(reading.lost_lines) > FEW:
        text = (
            f"{len(left):,} images have no line in a table, such as {left[0]}, while "
            f"{len(reading.lost_lines):,} lines name no one file, such as "
            f"{reading.lost_lines[0]}. If those are meant for them, mend the table."
        )
    elif draft.listed and class_folders({*left, *draft.listed}) and _agree(labels):
        text = f"The table leaves out {len(left):,} images, such as {left[0]}."
        both = {"images": ["**/{class}/*"], "table": draft.description.table}
        choices.insert(0, Choice("their folders give their labels", both))
    elif len(apart) > FEW:
        patterns = _covering(apart, labels)
        text = (
            f"What are the {len(apart):,} images in {abridged(patterns, 3)}? Nothing "
            "gives them a class. To train on them, move them into class folders, list "
            "them in a table, or give `images` a pattern that fits them."
        )
        choices = [Choice("they have no label yet", {"unlabelled": patterns})]
        if not any(map(Patterns(patterns).__contains__, labels)):
            choices.insert(0, Choice("they do not matter", {"ignore": patterns}))
    else:
        return
    raise Question(text, choices, left)


def _agree(labels: Labels) -> bool:
    """Whether the folders are named like the labels."""
    folders = {loose(words.folder(file).rpartition("/")[2]) for file in labels}
    return 2 * len(folders.intersection(map(loose, {*labels.values()}))) > len(folders)


def _covering(files: list[str], labelled: Labels) -> list[str]:
    """Patterns for the highest folders of these files that have no labelled image."""
    taken = {""}
    for folder in map(words.folder, labelled):
        while folder not in taken:
            taken.add(folder)
            folder = words.folder(folder)
    patterns: dict[str, None] = {}
    for file in files:
        folder = words.folder(file)
        while folder not in taken and words.folder(folder) not in taken:
            folder = words.folder(folder)
        inner = folder in taken  # so its own files are meant, and not its folders
        patterns[f"{folder}/*{words.suffix(file)}" if inner else f"{folder}/**"] = None
    return [*patterns]
