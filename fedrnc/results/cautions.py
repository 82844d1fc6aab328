"""What someone should know before trusting a run on own data, in sentences."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from fedrnc.base.names import abridged, natural
from fedrnc.data_prep.own import lookalikes
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.maths import Array, likeness, twins
from fedrnc.pki.identity import registered_names
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.state import RunState
from fedrnc.settings.naming import Naming
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.strategies.catalogue import refits

SAME_SOURCE = (
    "The test images come from the same places, cameras and days as the training "
    "images. Accuracy elsewhere can be far lower; only images from there, as "
    "data.test, can tell."
)
NOTHING_TESTED = (
    "No site could score an image by a model that had not trained on it. Give "
    "data.test, or begin a run with a higher data.hold-out."
)
UNTESTED = (
    "Under a privacy budget the sites report no test of their own. To see an accuracy, "
    "give the server test images as data.test."
)


def cautions_on(checkpoint: Checkpoint, folder: Path, test: Array | None) -> list[str]:
    """List them all. `test` has the sketches of the server's test images, if any."""
    state = checkpoint.state
    if not state.own_data:
        return []
    return [
        *on_rules(state),
        *on_classes(checkpoint),
        *on_habits(state),
        *on_lacking(state),
        *on_absence(state),
        *on_overlap(state, folder, test),
        *on_testing(state),
    ]


def on_testing(state: RunState) -> list[str]:
    """What the accuracy rests on, or why there is none, unless the server tests."""
    last = state.history.scores[-1]
    if state.settings.data.test:
        return []
    if state.settings.privacy.epsilon:
        return [UNTESTED]
    if not (last.basis and last.basis.untold):
        return [SAME_SOURCE if last.accuracy else NOTHING_TESTED]
    untold = (
        f"At {last.basis.untold} site(s), labels and model disagree too much to tell "
        "which is wrong, so no accuracy counts their images. A spot check in their "
        "reviews, or data.test, would tell."
    )
    return [untold, SAME_SOURCE] if last.accuracy else [untold]


def on_rules(state: RunState) -> list[str]:
    """The parts of `classes.rename` and `classes.drop` that do nothing."""
    return Naming(state.settings).unused(_own_names(state))


def _own_names(state: RunState) -> set[str]:
    tasks = (task for member in state.members.values() for task in member.tasks)
    return {name for task in tasks for name in task.classes}


def on_lacking(state: RunState) -> list[str]:
    """Name the sites of the federation whose images the model has not learned."""
    rules, cohort = state.settings.federation, state.position.cohort
    known = {*state.members, *([] if state.simulated else registered_names())}
    if cohort is None:
        learned = {
            name
            for name, member in state.members.items()
            if member.answered or not member.tasks
        }
    else:
        learned = {*cohort}
    if not (lacking := sorted(known - learned - rules.forgotten, key=natural)):
        return []
    return [f"The model was learned without the images of {abridged(lacking)}."]


def on_absence(state: RunState) -> list[str]:
    """Say so if the accuracy rests on the images of only some sites."""
    detail = state.history.scores[-1].breakdown
    if state.settings.data.test or not (detail and detail.absent):
        return []
    if not detail.sites:
        return [f"{abridged(detail.absent)} missed the closing round, and its test."]
    return [
        f"The accuracy rests on the images of {abridged(detail.sites)} "
        f"only, since {abridged(detail.absent)} missed the closing round. Do not "
        "compare it with a figure from all sites."
    ]


def on_habits(state: RunState) -> list[str]:
    """The sites whose labels are mostly doubted, or that file one class as another."""
    if state.history.pooled and state.history.pooled.amiss:
        return [
            f"At {state.history.pooled.amiss} site(s), the labels are mostly doubted, "
            "or one class is filed as another. Secure sums hide which; `fedrnc status` "
            "tells each site's operator."
        ]
    return [
        sentence
        for site, member in state.active().items()
        if member.summary.habits
        for sentence in member.summary.habits.sentences(site, state.classes.names)
    ]


def on_classes(checkpoint: Checkpoint) -> list[str]:
    """Pairs of classes that may be one."""
    state, holders = checkpoint.state, defaultdict(set)
    for site, member in state.active().items():
        for index in state.rows_of(member.reached):
            holders[state.classes.names[index]].add(site)
    classes = [name for name in state.classes.names if name in holders]
    merging = partial(Naming(state.settings).merging, own=_own_names(state))
    lines = lookalikes.warnings_on(
        twins.by_name(classes), classes, holders, lookalikes.NAMES, merging
    )

    record = checkpoint.records.get("prototypes", {})
    weights = record.get("counts", record.get("present"))
    if (
        "means" in record
        and weights is not None
        and len(weights) == len(state.classes.names)
    ):
        rows = np.flatnonzero((weights > 0) & np.isin(state.classes.names, classes))
        counts = weights[rows] if "counts" in record else None
        pairs = twins.by_prototype(record["means"][rows], counts)
        named = [state.classes.names[row] for row in rows]
        lines |= lookalikes.warnings_on(pairs, named, holders, "look the same", merging)
    if len(classes) == 1:
        return [
            f"The model has only the class {classes[0]!r}, so its accuracy means "
            "nothing; `fedrnc check` shows how the labels were read."
        ]
    return [*lines.values()]


def on_overlap(state: RunState, folder: Path, test: Array | None) -> list[str]:
    """Warn of a simulation's test images that the model scoring them has seen too."""
    data, parts = state.settings.data, [np.zeros((0, likeness.THUMBNAIL), np.uint8)]
    sites: list[int] = []
    held_out: list[bool] = []
    for number, name in enumerate(state.active() if data.sites else ()):
        if ((home := folder / "sites" / name) / STATE).exists():
            samples = [one for one in SiteState.load(home).samples if one.label]
            cache = ImageCache(home, home, data.frame)
            digests = [one.digest for one in samples]
            parts.append(cache.sketches(digests, slice(likeness.THUMBNAIL)))
            sites += [number] * len(samples)
            held_out += [one.held_out for one in samples]
    sketches, site, spared = (
        np.concatenate(parts),
        np.array(sites),
        np.array(held_out, bool),
    )
    known = sketches.any(axis=1)
    sketches, site, spared = sketches[known], site[known], spared[known]
    tested = sketches[spared] if test is None else test
    seen = likeness.also_in(tested, sketches[~spared]) >= 0
    if (
        test is None
        and refits(state.settings.method)
        and not state.settings.privacy.epsilon
    ):
        # A site's own copies share a fold, but those at two sites need not.
        seen = np.append(seen, _at_two_sites(sketches[~spared], site[~spared]))
    if not seen.any():
        return []
    return [
        f"{seen.sum():,} of the {len(seen):,} test images have a copy or a "
        "near-duplicate among the training images, which flatters the accuracy; "
        "`fedrnc check` names the files"
    ]


def _at_two_sites(sketches: Array, site: Array) -> Array:
    """Mark the sketches, (samples, SKETCH), that are near one of another `site`."""
    found = np.zeros(len(site), bool)
    pairs = likeness.near_pairs(sketches, sketches) if np.unique(site)[1:].size else ()
    for ours, theirs in pairs:
        found[ours[site[ours] != site[theirs]]] = True
    return found
