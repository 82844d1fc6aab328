"""Find the test images that a model has trained on, or as good as."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.data_prep.own.image_cache import CACHE, ImageCache
from fedrnc.data_prep.own.survey import proposed
from fedrnc.data_prep.readers.folders import files_below
from fedrnc.evaluate.origin import Origin
from fedrnc.evaluate.result import TrainedOn
from fedrnc.evaluate.sitting import Sitting
from fedrnc.maths import Array, likeness
from fedrnc.settings.sections import Data
from fedrnc.site.folder.snapshot import number_of
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import PlanOutline, RetainedSamples
from fedrnc.site.store.samples import Sample

KINDS = ("exact copy", "near copy", "same group")  # the surest first
SERVER = "the server"


@dataclass
class Trained:
    """What one site has trained on."""

    site: str
    samples: list[Sample]
    sketches: Array  # all zeros where none is left
    outline: PlanOutline | None = None
    erased: int = (
        0  # samples that the model has learned from, and the site has not kept
    )


def trained_on(test: Sitting, origin: Origin) -> tuple[dict[int, TrainedOn], list[str]]:
    """Return what is found by the test's rows, and what could not be told."""
    found: dict[int, TrainedOn] = {}
    blind, ungrouped, grouped = 0, [], any(test.owners)
    for trained in _all_trained(origin):
        for row, one in _matches(test, trained):
            if row not in found or KINDS.index(one.kind) < KINDS.index(found[row].kind):
                found[row] = one
        blind += trained.erased + int((~trained.sketches.any(axis=1)).sum())
        if trained.outline and not any(sample.owner for sample in trained.samples):
            ungrouped.append(trained.site)
    # A patient with one image in training has given the others away too.
    by_group = {test.kin[row]: one for row, one in found.items()}
    for row, (group, sample) in enumerate(zip(test.kin, test.samples, strict=True)):
        if row not in found and (kin := by_group.get(group)):
            kind = "same group" if test.owners[row] else "near copy"
            found[row] = kin.model_copy(update={"file": sample.file, "kind": kind})

    unsure = [*origin.cannot_tell]
    if blind:
        unsure.append(f"whether any is like {blind:,} training image(s) that are gone")
    if origin.sites and (ungrouped or not grouped):
        where = f"the data of {abridged(ungrouped)}" if grouped else "this folder"
        unsure.append(
            f"whether a patient or the like was trained on, since {where} names no "
            "groups"
        )
    return dict(sorted(found.items())), unsure


def _all_trained(origin: Origin) -> Iterator[Trained]:
    yield from map(_at_site, origin.sites)
    if origin.settings and (data := origin.settings.data).clean and data.clean.is_dir():
        files = [
            path.relative_to(data.clean).as_posix() for path in files_below(data.clean)
        ]
        pictures = (cache := ImageCache(None, data.clean, data.frame)).scan(files)[0]
        samples = [Sample(file, "", "", *one[:2]) for file, one in pictures.items()]
        yield Trained(SERVER, samples, cache.sketches([s.digest for s in samples]))


def _at_site(folders: StateFolders) -> Trained:
    state, plan = folders.load()
    assert state and plan
    outline, everything = (
        plan.outline,
        RetainedSamples.load(folders.run).including(state),
    )
    samples = [sample for sample in everything.samples if not sample.held_out]
    frame, digests = outline.settings.data.frame, [s.digest for s in samples]
    sketches = np.zeros((len(samples), likeness.SKETCH), np.uint8)
    with suppress(UserError):  # the state may be read-only
        if (folders.shared / CACHE).exists():
            sketches[:] = ImageCache(folders.shared, outline.root, frame).sketches(
                digests
            )
    # The cache may have been cleared, and an early release noted no digests.
    lacking = {samples[row].file: row for row in np.flatnonzero(~sketches.any(axis=1))}
    cache = ImageCache(None, outline.root, frame)
    for file, seen in cache.scan([*lacking])[0].items():
        if samples[row := lacking[file]].digest in ("", seen.digest):
            samples[row] = samples[row]._replace(digest=seen.digest, key=seen.key)
            sketches[row] = cache.sketches([seen.digest])[0]
    withdrawn = np.array([not sample.file for sample in state.samples], bool)
    erased = int((withdrawn & ~state.ledger.held_out).sum())
    return Trained(state.header.site, samples, sketches, outline, erased)


def _matches(test: Sitting, trained: Trained) -> Iterator[tuple[int, TrainedOn]]:
    samples, seen = trained.samples, np.flatnonzero(trained.sketches.any(axis=1))
    exact = {mark: s.file for s in samples for mark in (s.digest, s.key) if mark}
    near = likeness.also_in(test.sketches, trained.sketches[seen])
    owners = _shared_owners(set[str]().union(*test.owners), trained)
    for row, sample in enumerate(test.samples):
        files = (
            exact.get(sample.digest) or exact.get(sample.key),
            samples[seen[near[row]]].file if near[row] >= 0 else None,
            min((owners[o] for o in test.owners[row] if o in owners), default=None),
        )
        for kind, like in zip(KINDS, files, strict=True):
            if like:
                fields = {"file": sample.file, "kind": kind, "like": like}
                yield row, TrainedOn.model_validate(fields | {"site": trained.site})


def _shared_owners(ours: set[str], trained: Trained) -> dict[str, str]:
    """Find a training file for each of the test's owners that has one.

    An owner is `COLUMN/NAME`. If the two sides have a column in common, names count
    within it; otherwise the same name in any column does.
    """
    stored = {sample.owner: sample.file for sample in trained.samples if sample.owner}
    if not (ours and stored and trained.outline):
        return {}
    theirs = _owners_now(trained, trained.outline.settings.data)
    columns = {owner.partition("/")[0] for owner in theirs} or {"", "patientid"}
    shared = columns & {owner.partition("/")[0] for owner in ours}
    found = {}
    for owner in ours:
        others = [] if shared else sorted(columns)
        for name in (owner, *(f"{c}/{owner.partition('/')[2]}" for c in others)):
            if file := theirs.get(name) or stored.get(number_of(name)):
                found[owner] = file
    return found


def _owners_now(trained: Trained, data: Data) -> dict[str, str]:
    """Read the names from the site's folder: its state has one for each whole group."""
    assert trained.outline
    learned = {sample.file: sample.given for sample in trained.samples}
    begun = {sample.task for sample in trained.samples}
    with suppress(UserError, OSError):
        groups = proposed(trained.outline.root, data, [], begun, learned).reading.groups
        return {owner: file for file in learned for owner in groups.get(file, ())}
    return {}
