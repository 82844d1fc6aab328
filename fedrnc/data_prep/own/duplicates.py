"""Files that show the same picture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedrnc.base.names import abridged
from fedrnc.data_prep.own.image_cache import Picture
from fedrnc.maths import Array

NAMED = 5  # sets with conflicting labels that get a warning of their own


class Copies(NamedTuple):
    """One set of duplicates."""

    labels: dict[str, str]  # by file
    exact: bool  # whether all have the same pixels

    @property
    def conflict(self) -> bool:
        return len({*self.labels.values()}) > 1


def sets_of_copies(
    labels: Mapping[str, str], pictures: Mapping[str, Picture], groups: Array
) -> list[Copies]:
    """The `groups` that have several labelled files, those that conflict first."""
    members: dict[int, dict[str, str]] = defaultdict(dict)
    sizes = np.bincount(groups).tolist()
    for (file, label), group in zip(labels.items(), groups.tolist(), strict=True):
        if label and sizes[group] > 1:
            members[group][file] = label
    sets = [
        Copies(files, len({pictures[file].key for file in files}) == 1)
        for files in members.values()
        if len(files) > 1
    ]
    return sorted(sets, key=lambda one: (not one.conflict, not one.exact))


def warnings_on(sets: Sequence[Copies]) -> list[str]:
    """A sentence on each of the first conflicts, and one on all the rest."""
    conflicts = [one for one in sets if one.conflict]
    lines = [
        f"{'one picture has' if one.exact else 'near-duplicates have'} conflicting "
        f"labels: {abridged(f'{file} ({label})' for file, label in one.labels.items())}"
        for one in conflicts[:NAMED]
    ]
    if conflicts[NAMED:]:
        lines.append(f"{len(conflicts) - NAMED:,} more sets of duplicates conflict")
    for exact, kind in ((True, "exact copies"), (False, "near-duplicates")):
        if rest := [one for one in sets if not one.conflict and one.exact == exact]:
            lines.append(
                f"{sum(len(one.labels) for one in rest):,} files are in {len(rest):,} "
                f"set(s) of {kind}, such as {abridged(rest[0].labels, 2)}"
            )
    return lines
