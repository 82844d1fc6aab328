"""`fedrnc check`: what training would make of one site's folder, or of all sites'."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, natural
from fedrnc.data_prep.own import duplicates, lookalikes
from fedrnc.data_prep.own.image_cache import ImageCache, Picture, sketches_of
from fedrnc.data_prep.own.site_folder import looks_like_sites
from fedrnc.data_prep.own.survey import Survey, site_folders, survey
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import files_below, site_folder
from fedrnc.maths import likeness, twins
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings

Report = dict[str, Any]  # as `--json` prints it
UNSURE = "the folders at the top were read as tasks; if they are sites, add --sites"


def check(
    folder: Path, settings: Settings, several: bool | None, keeps_pixels: bool = True
) -> Report:
    """If it is not said whether the folder holds `several` sites, its depth decides."""
    if guessed := several is None:
        several = folder.is_dir() and looks_like_sites(folder, settings.data)
    if several:
        return _of_sites(folder, settings, keeps_pixels)
    found = survey(folder, settings, None, keeps_pixels=keeps_pixels)
    report = _of_site(found, Naming(settings))
    report["warnings"] += Naming(settings).unused({*found.labels.values()})
    report["warnings"] += _on_test_images(found.pictures, settings)
    if (
        guessed
        and len(found.tasks) > 1
        and not all(t[:1].isdigit() for t in found.tasks)
    ):
        report["warnings"].append(UNSURE)
    return report


def _of_site(found: Survey, naming: Naming) -> Report:
    labels = {file: naming(name) for file, name in found.labels.items()}
    groups = likeness.near_groups(sketches_of([found.pictures[f] for f in labels]))
    sets = duplicates.sets_of_copies(labels, found.pictures, groups)
    counts = {
        task: Counter(filter(None, map(naming, files.values())))
        for task, files in found.tasks.items()
    }
    return {
        "tasks": {
            task: {name: count[name] for name in sorted(count, key=natural)}
            for task, count in counts.items()
        },
        "errors": found.findings.errors,
        "warnings": found.findings.warnings + duplicates.warnings_on(sets),
        "skipped": found.findings.skipped,
        "remarks": found.findings.remarks,
        "duplicates": [
            {"files": one.labels, "exact": one.exact, "conflict": one.conflict}
            for one in sets
        ],
    }


def _of_sites(folder: Path, settings: Settings, keeps_pixels: bool) -> Report:
    try:
        names = site_folders(folder, settings.federation.forgotten)
    except UserError as error:
        return {"sites": {}, "classes": {}, "errors": [str(error)], "warnings": []}
    naming = Naming(settings)
    found = {
        name: survey(
            site_folder(folder, name), settings, None, keeps_pixels=keeps_pixels
        )
        for name in names
    }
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
    warnings = [
        *lookalikes.warnings_on(pairs, ordered, classes, lookalikes.NAMES).values()
    ]
    warnings += naming.unused(
        {c for one in found.values() for c in one.labels.values()}
    )
    pictures = {
        f"{site}/{file}": picture
        for site, one in found.items()
        for file, picture in one.pictures.items()
    }
    warnings += _on_copies_between(pictures) + _on_test_images(pictures, settings)
    table = {name: dict(classes[name]) for name in ordered}
    return {"sites": sites, "classes": table, "errors": errors, "warnings": warnings}


def _on_copies_between(pictures: dict[str, Picture]) -> list[str]:
    """A site cannot know that what it holds out is trained on at another."""
    members = defaultdict(list)
    groups = likeness.near_groups(sketches_of([*pictures.values()]))
    for file, group in zip(pictures, groups.tolist(), strict=True):
        members[group].append(file)
    by_site = ({f.partition("/")[0]: f for f in files} for files in members.values())
    shared = [" and ".join(one.values()) for one in by_site if len(one) > 1]
    if not shared:
        return []
    return [f"{len(shared):,} picture(s) are at several sites: {abridged(shared)}"]


def _on_test_images(training: dict[str, Picture], settings: Settings) -> list[str]:
    if (root := settings.data.test) is None:
        return []
    if not root.is_dir():
        raise UserError(f"data.test: {root} is not a folder; give one")
    files = [file.relative_to(root).as_posix() for file in files_below(root)]
    test = ImageCache(None, root, settings.data.frame).scan(files)[0]
    found = likeness.also_in(
        *(sketches_of([*one.values()]) for one in (test, training))
    )
    tested, trained = [*test], [*training]
    remarks = [
        (
            f"the test image {tested[i]}",
            f"it is also in training, as {trained[found[i]]!r}",
        )
        for i in np.flatnonzero(found >= 0)
    ]
    return Findings(remarks=remarks).warnings
