"""Find the images that are not for training: test parts, masks and other twins."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.own import words
from fedrnc.data_prep.own.description import NAME
from fedrnc.data_prep.own.patterns import Patterns, only
from fedrnc.data_prep.own.proposer.draft import FEW, Choice, Draft, Question, spread
from fedrnc.data_prep.own.words import MASK, ONLY_TEST, SPARE, STORE, TEST, TRAIN
from fedrnc.data_prep.readers.images import UnreadableImageError, read_image
from fedrnc.data_prep.readers.label_table import SUFFIXES
from fedrnc.settings.sections import Frame

FLAT = 0.75  # the least share of a mask's pixels that its four main colours have
MISPLACED = re.compile(r"(?i)(.*/)?fedrnc\.(toml(\.txt)?|txt)")
MARK = re.compile(r"(?<=\d)[^\W\d_]+$|[ _.-]+[^\W_]$|[ _.-]+\d+$")
WORD = re.compile(r"[^\W\d_]+")
GAP = re.compile(r"[ _.-]+(?=[^\W\d_]{2})")  # before a word
FIRST_WORD = re.compile(r"[^\W\d_]{2,}[ _.-]+")
NUMBERED_WORD = re.compile(r"([^\W\d_]{2,}[ _.-]*)\d+([ _.-]+)(?=\D)")
PREFIXED = re.compile(r"(?i)(train(?:ing)?|test|val|valid|validation)([ _.-])")


def propose(draft: Draft) -> None:
    """Set aside what is plainly not for training, and ask about what may not be."""
    _test_folders(draft)
    if names := draft.open(filter(MISPLACED.fullmatch, draft.listing.others)):
        raise UserError(
            f"{names[0]} is not read; a description is named {NAME}, and lies at the "
            "top of the site's folder"
        )
    by_products(draft)
    _test_names(draft)


def by_products(draft: Draft) -> None:
    """Set aside masks, and ask about thumbnails, overlays and the like."""
    _mask_folders(draft)
    _twins(draft)
    _masks_by_a_mark(draft)
    _spare_folders(draft)
    _echoes(draft)


def _below(files: list[str]) -> dict[str, list[str]]:
    """The files in and below each folder. A folder comes before those in it."""
    below: dict[str, list[str]] = defaultdict(list)
    for folder, run in groupby(files, words.folder):
        inside = [*run]
        for slash in re.finditer("/", folder and f"{folder}/"):
            below[folder[: slash.start()]] += inside
    return below


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _test_folders(draft: Draft) -> None:
    images = [*draft.listing.images]
    below, siblings = _below(images), defaultdict(list)
    for folder in below:
        siblings[words.folder(folder)].append(folder)
    tables = [f for f in draft.listing.others if words.suffix(f) in SUFFIXES]
    with_table = {*map(words.folder, tables)}
    by_table = {words.folder(f) for f in tables if TRAIN.fullmatch(words.stem(f))}
    tests, lone = [], []
    for parent, folders in siblings.items():
        trains = [folder for folder in folders if TRAIN.fullmatch(_name(folder))]
        others = [
            f for f in folders if TEST.fullmatch(_name(f)) and draft.open(below[f])
        ]
        # Beside `bus` and `car`, a folder of images named `train` is a class.
        parts = all(words.is_any(_name(f), TRAIN, TEST, STORE, MASK) for f in folders)
        whole = any(folder in siblings or folder in with_table for folder in trains)
        if parent in by_table or (trains and (whole or parts or parent in with_table)):
            tests += [folder for folder in others if folder not in trains]
        elif not trains and len(below[folders[0]]) < len(below.get(parent, images)):
            lone += [folder for folder in others if ONLY_TEST.fullmatch(_name(folder))]
    draft.add({"test": [f"{folder}/**" for folder in tests]})
    if lone := [folder for folder in lone if draft.open(below[folder])]:
        patterns = [f"{folder}/**" for folder in lone]
        raise Question(
            f"Is {abridged(lone, 3)} for testing? No training folder lies beside it.",
            [
                Choice("it is for testing", {"test": patterns}),
                Choice("train on it", {"keep": patterns}, doubtful=True),
            ],
            [file for folder in lone for file in below[folder]],
        )


def _test_names(draft: Draft) -> None:
    matches = (PREFIXED.match(_name(file)) for file in draft.open(draft.images))
    counts = Counter(match[0] for match in matches if match)
    starts = [start for start, count in counts.items() if count >= 3]
    tests = [f"{start}*" for start in sorted(starts) if not TRAIN.match(start)]
    if tests and len(tests) < len(starts):
        raise Question(
            f"Are the images named {abridged(tests)} for testing?",
            [
                Choice("they are for testing", {"test": tests}),
                Choice("train on them", {"keep": tests}),
            ],
        )


def _are_flat(draft: Draft, files: list[str]) -> bool:
    """Whether most of a few of these pictures have next to no colours, as masks do."""
    shares = []
    for file in spread(files, 5):
        try:
            pixels = read_image(draft.listing.root / file, Frame(128)).astype(int)
        except UnreadableImageError:
            continue
        counts = np.unique(pixels @ [2**16, 2**8, 1], return_counts=True)[1]
        shares.append(np.sort(counts)[-4:].sum() / counts.sum())
    return bool(shares) and bool(np.median(shares) >= FLAT)


def _mask_folders(draft: Draft) -> None:
    """Set aside folders that are named as masks and look so, or else ask.

    Faces with and without a mask are classes, so the pictures decide.
    """
    by_name: dict[str, list[str]] = defaultdict(list)
    for folder, files in _below(draft.open(draft.images)).items():
        if MASK.fullmatch(_name(folder)):
            by_name[_name(folder)] += files
    for name, files in by_name.items():
        others = [*{*draft.images} - {*files}]
        if (files := draft.open(files)) and others and _are_flat(draft, files):
            if not _are_flat(draft, sorted(others)):
                draft.add({"masks": [f"**/{name}/**"]})
                continue
            raise _twin_question(f"**/{name}/**", files, "may be masks")


def _twins(draft: Draft) -> None:
    """Files that are named after another image in their folder."""
    images = draft.open(draft.images)
    kinds: dict[str, dict[str, str]] = defaultdict(dict)  # each twin's original
    is_mask = lru_cache(1000)(MASK.fullmatch)
    for stems in _stems_by_folder(images):
        for stem, files in stems.items():
            for file in files if files[1:] else ():
                kinds[f"*{words.suffix(file)}"][file] = files[file == files[0]]
            for pattern, rest in _affixes(stem):
                if rest in stems:
                    kinds[pattern] |= dict.fromkeys(files, stems[rest][0])
                    break
            else:  # such as 7_mask.png beside 7_photo.png
                for part in filter(is_mask, WORD.findall(stem)):
                    kinds[f"*{part}*.*"] |= dict.fromkeys(files, "")

    unsure = []
    for pattern, twins in kinds.items():
        files = draft.open(twins)
        named = bool(MASK.fullmatch(pattern.strip("*.")))
        common = len(files) >= max(3, len(images) / 10)
        if not files or not (named or common):
            continue
        originals = [*filter(None, twins.values())]
        flat = _are_flat(draft, files)
        others = originals or [file for file in images if file not in twins]
        if flat and others and not _are_flat(draft, others):
            draft.add({"masks": _covering(pattern, files, images)})
        elif originals:
            unsure.append(pattern)
    for pattern in unsure:
        twins = kinds[pattern]
        if files := draft.open(f for f in twins if twins[f] not in draft.aside):
            raise _twin_question(
                pattern,
                files,
                f"are named after others, such as {twins[files[0]]}",
                _covering(pattern, files, images),
            )


def _stems_by_folder(files: list[str]) -> Iterator[dict[str, list[str]]]:
    """Yield one folder's files at a time, by their names without the extension."""
    folders: dict[str, list[str]] = defaultdict(list)
    for folder, run in groupby(files, words.folder):
        folders[folder] += run
    for inside in folders.values():
        stems = defaultdict(list)
        for file in inside:
            stems[words.stem(file)].append(file)
        yield stems


def _affixes(stem: str) -> Iterator[tuple[str, str]]:
    """Each word at either end of a name, as a pattern, and the name without it."""
    for gap in GAP.finditer(stem):
        yield f"*{stem[gap.start() :]}.*", stem[: gap.start()]
    if start := FIRST_WORD.match(stem):
        yield f"{start[0]}*.*", stem[start.end() :]
    if start := NUMBERED_WORD.match(stem):
        yield f"{start[1]}{{number}}{start[2]}*.*", stem[start.end() :]


def _masks_by_a_mark(draft: Draft) -> None:
    """Set aside files that add a mark to an image's name, if they look like masks.

    Examples are 7m.png or 7_1.png beside 7.png.
    """
    images = draft.open(draft.images)
    kinds: dict[str, dict[str, str]] = defaultdict(dict)  # each twin's original
    for stems in _stems_by_folder(images):
        for stem, files in stems.items():
            mark, file = MARK.search(stem), files[-1]
            if mark and (originals := stems.get(stem[: mark.start()])):
                digit = "{number}" * mark[0][0].isalpha()
                kinds[f"*{digit}{mark[0]}{words.suffix(file)}"][file] = originals[-1]
    for pattern, twins in kinds.items():
        files, common = [*twins], len(twins) >= max(3, len(images) / 10)
        if (
            common
            and _are_flat(draft, files)
            and not _are_flat(draft, [*twins.values()])
        ):
            draft.add({"masks": _covering(pattern, files, images)})


def _covering(pattern: str, files: list[str], images: list[str]) -> list[str]:
    """Return the pattern, or one for each file if it takes a folder's other images."""
    fitting, ours = Patterns([pattern]), {*files}
    if any(f not in ours and "/" in f and f in fitting for f in images):
        return [*map(only, files)]
    return [pattern]


def _twin_question(
    pattern: str, files: list[str], why: str, patterns: list[str] | None = None
) -> Question:
    masks = bool(MASK.fullmatch(pattern.strip("*./")))
    return Question(
        f"Are the {len(files):,} images like {files[0]} to be trained on? They {why}.",
        [
            Choice("leave them out", {"ignore": patterns or [pattern]}),
            Choice("train on them", {"keep": [pattern]}, doubtful=masks),
        ],
        files,
    )


def _spare_folders(draft: Draft) -> None:
    """Folders that are named as spare, or repeat the names of the images above them."""
    images = draft.open(draft.images)
    below = _below(images)

    @cache
    def names_in(folder: str) -> set[str]:
        return {words.stem(f) for f in below[folder] if words.folder(f) == folder}

    for folder, files in below.items():
        name, above = _name(folder), words.folder(folder)
        if SPARE.fullmatch(name) and len(files) < len(images):
            raise _twin_question(f"**/{name}/**", files, f"are in a folder {name!r}")
        if not above:
            continue
        names = names_in(above)
        twins = sum(words.stem(file) in names for file in files) if names else 0
        if twins >= max(3, 0.8 * len(files)):
            raise _twin_question(f"**/{name}/**", files, f"are named as in {above}")
        within = name == _name(above) and len(files) < len(below[above])
        if within and any(words.folder(file) != folder for file in files):
            raise _twin_question(f"{folder}/**", files, f"may be a copy of {above}")


def _echoes(draft: Draft) -> None:
    """Find a folder that repeats the images of several beside it, or one's as masks."""
    siblings: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for file in draft.images:
        if folder := words.folder(file):
            stems = siblings[words.folder(folder)].setdefault(folder, {})
            stems[words.stem(file)] = file
    for folders in siblings.values():
        counts = Counter(stem for stems in folders.values() for stem in stems)
        homes = defaultdict(list)  # of the names that are in two folders
        for folder, stems in folders.items():
            for stem in (stem for stem in stems if counts[stem] == 2):
                homes[stem].append(folder)
        for folder, stems in folders.items() if homes else ():
            pairs = [homes[stem] for stem in stems if stem in homes]
            others = sorted({home for pair in pairs for home in pair} - {folder})
            files = draft.open(stems.values())
            if not files or len(pairs) < max(FEW + 1, 0.8 * len(stems)):
                continue
            theirs = [*folders[others[0]].values()]
            pattern, why = (
                f"**/{_name(folder)}/**",
                f"are named as in {abridged(others)}",
            )
            if others[1:] and not words.WAITING.fullmatch(_name(folder)):
                raise _twin_question(pattern, files, why)
            # Two classes may well number their images alike.
            lettered = not all(map(str.isdecimal, stems)) or STORE.fullmatch(
                _name(others[0])
            )
            if lettered and _are_flat(draft, files) and not _are_flat(draft, theirs):
                raise _twin_question(pattern, files, f"{why}, and may be masks")
