"""What is wrong with a user's files, with many of one kind folded into a line."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from fedrnc.base.names import abridged, printable
from fedrnc.data_prep.readers.levels import SCALED

log = logging.getLogger(__name__)

UNFOLDED = 3  # so many of one kind still get a line each


@dataclass
class Findings:
    """Errors stop training. Warnings are about what is skipped, merged or doubtful."""

    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # each a warning of its own
    skipped: dict[str, str] = field(default_factory=dict)  # why, by what
    remarks: list[tuple[str, str]] = field(default_factory=list)  # on what is used

    def skip(self, what: str, reason: str) -> None:
        """Add a warning that something is left out, and why."""
        self.skipped[what] = reason

    def remark_on(self, notes: Mapping[str, Iterable[str]]) -> None:
        """Pass on the notes from decoding some images. Scaling counts if it differs."""
        scales = defaultdict(list)
        for file, texts in notes.items():
            for text in texts:
                if text.startswith(SCALED):
                    scales[text.removeprefix(SCALED)].append(file)
                else:
                    self.remarks.append((file, text))
        if len(scales) > 1:
            kinds = (f"{how} ({abridged(files, 1)})" for how, files in scales.items())
            self.notices.append(
                f"images of over 8 bits are scaled from {', '.join(kinds)}, each by "
                "its own values; if they share one depth, set it, as in data.bits=12"
            )

    @property
    def warnings(self) -> list[str]:
        """These are the notices, and then the rest, folded."""
        skipped = [f"skipped {line}" for line in _folded([*self.skipped.items()])]
        return [*self.notices, *_folded(self.remarks), *skipped]

    def log(self) -> None:
        for warning in self.warnings:
            log.warning("Warning: %s", printable(warning))


def by_kind(items: Iterable[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    """Sort things by their reasons, of which numbers and quoted names do not count."""
    kinds = defaultdict(list)
    kind_of = cache(lambda reason: re.sub(r"\d+|'.*'", "", reason))
    for what, reason in items:
        kinds[kind_of(reason)].append((what, reason))
    return [*kinds.values()]


def _folded(items: list[tuple[str, str]]) -> list[str]:
    lines = []
    for kind in by_kind(items):
        if len(kind) <= UNFOLDED:
            lines += [f"{what}: {reason}" for what, reason in kind]
        else:
            names = abridged((what for what, _ in kind), UNFOLDED)
            lines.append(f"{names} ({len(kind):,} in all): {kind[0][1]}")
    return lines
