"""Warn of one class that goes by two names at different sites."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

NAMES = "have similar names"


def warnings_on(
    pairs: Iterable[tuple[int, int]],
    classes: Sequence[str],
    holders: Mapping[str, Collection[str]],
    sign: str,
    merging: Callable[[list[str], str], str],
) -> dict[frozenset[str], str]:
    """A sentence on each pair of `classes`, unless some site tells the two apart.

    `holders` has the sites of each class, and `sign` says what the two have in common.
    `merging` gives the option that merges some classes into another.
    """
    lines = {}
    for pair in pairs:
        rare, common = sorted(
            (classes[i] for i in pair[::-1]), key=lambda c: len(holders[c])
        )
        if not {*holders[rare]} & {*holders[common]}:
            lines[frozenset((rare, common))] = (
                f"{rare!r} at {min(holders[rare])} and {common!r} at "
                f"{min(holders[common])} {sign}; if they are one class, "
                f"use {merging([rare], common)}"
            )
    return lines
