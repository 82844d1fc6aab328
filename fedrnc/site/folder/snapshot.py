"""What a site holds now: its files, its decisions, and what remains of gone tasks."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np

from fedrnc.base.memory import gc_paused
from fedrnc.base.names import abridged, loose, natural
from fedrnc.data_prep.own import searches
from fedrnc.data_prep.own.duplicates import Copies, sets_of_copies
from fedrnc.data_prep.own.image_cache import Offer
from fedrnc.data_prep.own.survey import Survey, survey
from fedrnc.data_prep.readers.dataset import indices
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.maths import Array
from fedrnc.maths.groups import joined
from fedrnc.maths.hold_out import held_out
from fedrnc.settings.naming import Naming
from fedrnc.site.folder.gone import of_gone_tasks
from fedrnc.site.store.decisions import Files
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import PlanOutline, RetainedSamples
from fedrnc.site.store.samples import Sample, successors
from fedrnc.site.store.state import SiteState


@dataclass
class FolderSnapshot:
    """The samples that a site's folder holds now, in the order of their tasks.

    None has a group or a side yet.
    """

    outline: PlanOutline
    found: Survey
    samples: list[Sample]
    gone: list[Sample] = field(default_factory=list)  # those of tasks without images

    @classmethod
    def of(
        cls,
        folders: StateFolders,
        outline: PlanOutline,
        state: SiteState | None,
        offer: Offer | None = None,
    ) -> Self:
        """Look at the folder. If the findings have errors, there are no samples."""
        kept = RetainedSamples.load(folders.run)
        stored = state.samples if state else []
        live = [s._replace(kept=False) if s.kept else s for s in stored if s.file]
        before = [*{sample[:2]: sample for sample in live + kept.samples}.values()]
        # The empty name stands for tasks that were begun, and have been erased.
        root, begun = outline.root, {sample.task for sample in stored}
        names = set() if outline.refits else {sample.given for sample in before}
        begun |= {sample.task for sample in before}
        found = survey(
            root,
            outline.settings,
            folders.shared,
            begun,
            names,
            offer,
            learned={sample.file: sample.given for sample in before if sample.given},
        )
        if begun and not root.is_dir():  # as good as empty
            found = Survey(Findings())
        if found.findings.errors:
            return cls(outline, found, [])
        samples = [
            Sample(file, task, given, *found.pictures[file][:2])
            for task, labels in found.tasks.items()
            for file, given in labels.items()
        ]
        samples += [
            Sample(file, task, "", *found.pictures[file][:2])
            for file, task in found.unlabelled.items()
        ]
        samples += (gone := of_gone_tasks(before, samples))
        order = cache(natural)
        samples.sort(key=lambda sample: order(sample.task))
        snapshot = cls(outline, found, samples, gone)
        snapshot._decide(folders)
        return snapshot

    @property
    def kept(self) -> Counter[str]:
        """How many samples remain of each gone task that the operator has kept."""
        return Counter(sample.task for sample in self.gone if sample.kept)

    @property
    def missing(self) -> Counter[str]:
        """How many samples remain of each gone task that is not yet kept.

        Such a task waits for `fedrnc keep` or `forget`.
        """
        return Counter(sample.task for sample in self.gone if not sample.kept)

    @property
    def grouping(self) -> bytes:
        """Which files belong to which patients or the like, if any do."""
        groups = self.found.groups
        pairs = [
            (s.file, sorted(groups[s.file])) for s in self.samples if s.file in groups
        ]
        return ascii(pairs).encode() if pairs else b""

    def _decide(self, folders: StateFolders) -> None:
        samples, overruled = self.samples, []
        files = Files(samples)
        log = folders.decisions(self.outline)
        trial = self.outline.settings.trial.of  # whose pixels are not the run's
        decided = files.in_force(log.read() if trial else log.follow(files))
        key = Naming(self.outline.settings).key
        spelling = {key(name): name for name in sorted({s.given for s in samples})}
        for row, entry in sorted(decided.items()):
            label = spelling.setdefault(key(entry.label or ""), entry.label or "")
            samples[row] = sample = samples[row]._replace(decision=label)
            if entry.given and loose(sample.given) not in map(
                loose, (entry.given, sample.label)
            ):
                overruled.append(sample.file)
        if overruled:
            self.found.findings.notices.append(
                f"an earlier decision outranks the new label of {abridged(overruled)}; "
                "withdraw it with `fedrnc decide` if the folder is right"
            )

    @gc_paused()
    def split(self, before: list[Sample]) -> tuple[list[Sample], list[Copies]]:
        """The samples with their groups and sides, and the duplicates among them.

        Those that were there `before` stay on their side, as do those of gone tasks.
        """
        settings, samples = self.outline.settings, [*self.samples]
        sides = {j: before[i].held_out for i, j in successors(before, samples).items()}
        rows = [row for row, sample in enumerate(samples) if not sample.kept]
        files = [samples[row] for row in rows]
        labels = indices(
            (s.label for s in files), sorted({s.label for s in files} - {""})
        )

        found, nobody = self.found, set[str]()
        pictures = [found.pictures[sample.file] for sample in files]
        near = searches.near_groups(found.cache, pictures)
        declares = found.groups.get
        owners = [declares(sample.file, nobody) for sample in files]
        groups = searches.with_scenes(
            found.cache,
            joined_by_owner(near, owners),
            pictures,
            [sample.label for sample in files],
        )
        names = _named(groups, owners)
        earlier = {sample.group: sample.held_out for sample in before if names}
        for row, group in zip(rows, groups.tolist(), strict=True):
            if names.get(group) in earlier:  # a patient's new images join the others
                sides.setdefault(row, earlier[names[group]])
        # What came without a label is never chosen for the test, and is not learned
        # from if its group is.
        bare = np.array([not sample.given for sample in files], bool)
        fixed = np.array([sides.get(row, -1) for row in rows], int)
        fixed[[sample.unlabelled for sample in files]] = -1
        held = held_out(
            groups,
            np.where(bare, -1, labels),
            np.array([int(sample.digest[:8], 16) / 2**32 for sample in files]),
            fixed,
            share := settings.hold_out(refits=self.outline.refits),
            settings.min_samples,
        )
        held |= bare & (fixed < 0) & np.isin(groups, groups[held])
        if names and share and not (held.any() or bare.all()):
            self.found.findings.notices.append(
                "no image is held out, since each group is too large a part of its "
                "class; raise data.hold-out, or give data.test"
            )
        declared = joined_by_owner(np.arange(len(rows)), owners)
        numbers = _named(declared, owners)
        columns = map(np.ndarray.tolist, (held, groups, declared))
        for row, side, group, own in zip(rows, *columns, strict=True):
            name = names.setdefault(group, int(samples[row].digest[:12], 16))
            samples[row] = samples[row]._replace(
                held_out=side, group=name, owner=numbers.get(own, 0)
            )
        places = {sample.file: i for i, sample in enumerate(files)}
        by_file = {file: files[i].label for file, i in places.items()}
        return samples, sets_of_copies(
            by_file, self.found.pictures, near[[*places.values()]]
        )


def joined_by_owner(groups: Array, owners: list[set[str]]) -> Array:
    """Join the groups, (samples,), whose samples share a patient or the like."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(o, i), i) for i, own in enumerate(owners) for o in own]
    return joined(groups, sorted(pairs), lambda *_: True) if pairs else groups


def _named(groups: Array, owners: list[set[str]]) -> dict[int, int]:
    """For each group of a patient or the like, a number that outlasts its files."""
    names: dict[int, int] = {}
    pairs = zip(owners, groups.tolist(), strict=True)
    for owner, group in sorted((min(own), group) for own, group in pairs if own):
        names.setdefault(group, number_of(owner))
    return names


def number_of(owner: str) -> int:
    """Return what a state keeps in place of the name of a patient or the like."""
    return int(hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:12], 16)
