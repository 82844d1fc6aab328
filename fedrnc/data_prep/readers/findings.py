"""What is wrong with a user's files, with many of one kind folded into a line."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from fedrnc.base.names import abridged, printable
from fedrnc.data_prep.readers.levels import ALONE, SCALED, Usage, question_on

log = logging.getLogger(__name__)

UNFOLDED = 3  # so many of one kind still get a line each


@dataclass
class Findings:
    """The errors and warnings on a user's files.

    Errors stop training. Warnings are about what is skipped, merged or doubtful.
    """

    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # each a warning of its own
    skipped: dict[str, str] = field(default_factory=dict)  # why, by what
    remarks: list[tuple[str, str]] = field(default_factory=list)  # on what is used
    asks: bool = False  # whether an error is a question for the owner

    def skip(self, what: str, reason: str) -> None:
        """Add a warning that something is left out, and why."""
        self.skipped[what] = reason

    def remark_on(
        self, notes: Mapping[str, Iterable[str]], *, may_ask: bool = True
    ) -> None:
        """Pass on the notes from decoding a source, and ask if its scale is unclear.

        A trained model's scale is settled, so there the images are only named.
        """
        usages, alone = {}, set()
        for file, texts in notes.items():
            for text in texts:
                if text.startswith(SCALED):
                    usages[file] = Usage.parse(text)
                elif text.startswith(ALONE):
                    alone.add(text.removeprefix(ALONE))
                else:
                    self.remarks.append((file, text))
        if len(alone) > 1:
            self.notices.append(
                f"images of over 8 bits are scaled from {', '.join(sorted(alone))}, "
                "each by its own values, as when the run began; a new run has one scale"
            )
        if (question := question_on(usages)) and may_ask:
            self.errors.append(question)
            self.asks = True
        elif question:
            self.remarks += [
                (file, f"its {usage} that the model was trained with")
                for file, usage in usages.items()
                if usage.exceeds or usage.is_faint
            ]

    @property
    def warnings(self) -> list[str]:
        """The notices, and then the other warnings, folded."""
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
