"""`fedrnc check`: what training would make of one site's folder, or of all sites'."""

from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, natural
from fedrnc.data_prep.own import description, duplicates, lookalikes, searches, words
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.own.server_folders import no_samples
from fedrnc.data_prep.own.survey import Survey
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import entries, files_below, subfolders
from fedrnc.data_prep.readers.label_table import SUFFIXES
from fedrnc.maths import Array, likeness, twins
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings

Report = dict[str, Any]  # as `--json` prints it
UNSURE = "the folders at the top were read as tasks; if they are sites, add --sites"


def looks_like_sites(root: Path) -> bool:
    """Whether a folder is named like all sites', or holds folders of tasks."""
    if not root.is_dir() or description.path_of(root).exists():
        return False
    tops = subfolders(root)
    if any(words.TRAIN.fullmatch(top.name) for top in tops):
        return False
    if any(description.path_of(top).exists() for top in tops):
        return True
    if root.resolve().name.lower().endswith("sites") and any(map(_holds_a_task, tops)):
        return True
    seconds = [path for top in tops for path in subfolders(top)]
    tasks = [p for p in seconds if words.TASK.fullmatch(p.name) and _holds_a_task(p)]
    return 2 * len(tasks) > len(seconds)


def _holds_a_task(folder: Path) -> bool:
    return any(p.is_dir() or p.suffix.lower() in SUFFIXES for p in entries(folder))


def of_one_site(found: Survey, settings: Settings, guessed: bool) -> Report:
    """Make the report on one site's folder.

    If it is only `guessed` that this is one site, it may say so.
    """
    report = _of_site(found, Naming(settings))
    report["warnings"] += Naming(settings).unused({*found.labels.values()})
    report["warnings"] += _on_test_images({"": found}, settings)
    if (
        guessed
        and len(found.tasks) > 1
        and not all(map(words.TASK.fullmatch, found.tasks))
    ):
        report["warnings"].append(UNSURE)
    return report


def _of_site(found: Survey, naming: Naming) -> Report:
    renamed = cache(naming)
    labels = {file: renamed(name) for file, name in found.labels.items()}
    groups = searches.near_groups(found.cache, [found.pictures[f] for f in labels])
    sets = duplicates.sets_of_copies(labels, found.pictures, groups)
    counts = {
        task: Counter(filter(None, map(renamed, files.values())))
        for task, files in found.tasks.items()
    }
    proposal, question = found.proposal, None
    if proposal and proposal.question:
        choices = [
            {"meaning": text, "lines": lines} for text, lines in proposal.choices
        ]
        question = {"text": proposal.question, "choices": choices}
    grouped = [own for file, own in found.groups.items() if file in labels]
    return {
        "description": proposal.description.lines() if proposal else [],
        "question": question,
        "groups": {"images": len(grouped), "count": len({*map(min, grouped)})},
        "tasks": {
            task: {name: count[name] for name in sorted(count, key=natural)}
            for task, count in counts.items()
        },
        "unlabelled": len(found.unlabelled),
        "errors": found.findings.errors,
        "warnings": found.findings.warnings + duplicates.warnings_on(sets),
        "skipped": found.findings.skipped,
        "remarks": found.findings.remarks,
        "duplicates": [
            {"files": one.labels, "exact": one.exact, "conflict": one.conflict}
            for one in sets
        ],
    }


def of_sites(found: dict[str, Survey], settings: Settings) -> Report:
    """Each site's report, and how their classes and pictures compare."""
    naming = Naming(settings)
    sites = {name: _of_site(one, naming) for name, one in found.items()}
    errors = [f"{name}: {e}" for name, site in sites.items() for e in site["errors"]]

    classes: dict[str, Counter[str]] = defaultdict(Counter)
    spelling: dict[str, str] = {}
    for site, report in sites.items():
        for task in report["tasks"].values():
            for name, count in task.items():
                classes[spelling.setdefault(naming.key(name), name)][site] += count
    ordered = sorted(classes, key=natural)
    pairs = twins.by_name(ordered)
    own = {c for one in found.values() for c in one.labels.values()}
    merging = partial(naming.merging, own=own)
    warnings = [
        *lookalikes.warnings_on(
            pairs, ordered, classes, lookalikes.NAMES, merging
        ).values()
    ]
    warnings += naming.unused(own)
    below = {f"{site}/": one for site, one in found.items()}
    warnings += _on_copies_between(below) + _on_test_images(below, settings)
    table = {name: dict(classes[name]) for name in ordered}
    return {"sites": sites, "classes": table, "errors": errors, "warnings": warnings}


def _thumbnails(sites: dict[str, Survey]) -> tuple[list[str], Array]:
    """List all files, each after its site's prefix, and stack their thumbnails."""
    parts = [one.sketches(one.pictures, searches.THUMBNAIL) for one in sites.values()]
    files = [site + file for site, one in sites.items() for file in one.pictures]
    return files, np.vstack([np.zeros((0, likeness.THUMBNAIL), np.uint8), *parts])


def _on_copies_between(sites: dict[str, Survey]) -> list[str]:
    """Warn of pictures that are at several sites.

    A site cannot know that what it holds out is trained on at another.
    """
    if len(sites) < 2:
        return []
    members, (names, thumbnails) = defaultdict(list), _thumbnails(sites)
    groups = likeness.near_groups(thumbnails)
    for row in np.flatnonzero(np.bincount(groups)[groups] > 1):
        members[groups[row]].append(names[row])
    by_site = ({f.partition("/")[0]: f for f in files} for files in members.values())
    shared = [" and ".join(one.values()) for one in by_site if len(one) > 1]
    if not shared:
        return []
    return [f"{len(shared):,} picture(s) are at several sites: {abridged(shared)}"]


def _on_test_images(sites: dict[str, Survey], settings: Settings) -> list[str]:
    if (root := settings.data.test) is None:
        return []
    if not root.is_dir():
        raise UserError(f"data.test: {root} is not a folder; give one")
    files = [file.relative_to(root).as_posix() for file in files_below(root)]
    aside = no_samples(root)
    files = [file for file in files if file not in aside]
    test = (images := ImageCache(None, root, settings.data.frame)).scan(files)[0]
    tested, (trained, thumbnails) = [*test], _thumbnails(sites)
    sketches = images.sketches([one.digest for one in test.values()])
    found = likeness.also_in(sketches, thumbnails)
    remarks = [
        (
            f"the test image {tested[i]}",
            f"it is also in training, as {trained[found[i]]!r}",
        )
        for i in np.flatnonzero(found >= 0)
    ]
    skipped = {str(root / file): why for file, why in aside.items()}
    return Findings(skipped=skipped, remarks=remarks).warnings
