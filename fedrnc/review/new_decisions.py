"""Enter what people decided in a site's log, unless somebody has decided since."""

import getpass
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import get_args

from pydantic import AwareDatetime, BaseModel, Field

from fedrnc.base.errors import UserError
from fedrnc.base.names import MAX_NAME, clean
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.store.decisions import LONG_AGO, Decision, Topic, next_time

COPIED = "x"
NONE = "none"  # the version of a file that nobody has decided on


class NewDecision(BaseModel, frozen=True):
    """A decision on its way in from a page or a file, not yet in the log."""

    file: str
    label: str | None = Field(max_length=MAX_NAME)  # "" excludes, and None withdraws
    digest: str = ""  # as `content_of` gives it
    seen: str | None = None  # the version that the person was shown, if that is known
    by: str = Field(default="", max_length=MAX_NAME)
    made: AwareDatetime | None = None
    source: str = Field(default="", max_length=64)
    topic: Topic = "label"


@dataclass
class Outcome:
    """What became of new decisions. One that changes nothing is in no list."""

    stored: list[Decision] = field(default_factory=list)
    stale: list[tuple[NewDecision, Decision]] = field(
        default_factory=list
    )  # and what holds
    missing: list[NewDecision] = field(default_factory=list)


def version_of(entry: Decision | None) -> str:
    """Return a file's version, which changes with every decision on it."""
    return str((entry.at - LONG_AGO) // timedelta(microseconds=1)) if entry else NONE


def content_of(site: StoredSite, row: int) -> str:
    """A file's digest, marked if other files have it too."""
    digest = site.samples[row].digest
    return digest + COPIED * site.files.has_copies(digest)


def user_name() -> str:
    """Return the name of this machine's user, or "" if it has none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


def store_decisions(site: StoredSite, decisions: Iterable[NewDecision]) -> Outcome:
    """Store the decisions together, under the site's lock."""
    outcome, spelled = Outcome(), _Spelling(site)
    labels: dict[tuple[Topic, int], str | None] = {}
    with site.log.editing() as entries:
        latest = {topic: site.files.latest(entries, topic) for topic in get_args(Topic)}
        at, user = next_time(entries), user_name()
        for decision in decisions:
            if not (rows := _rows_of(site, decision)):
                outcome.missing.append(decision)
                continue
            sample, last = site.samples[rows[0]], latest[decision.topic].get(rows[0])
            label, before = (
                spelled(decision.label, sample.given),
                last.label if last else None,
            )
            repeated = (subject := (decision.topic, rows[0])) in labels
            if labels.setdefault(subject, label) != label:
                raise UserError(
                    f"{sample.file!r} is decided twice, differently; keep one"
                )
            # A withdrawal is kept, or an older file from that page could undo it.
            first_word = decision.source and label is None and last is None
            if repeated or (label == before and not first_word):
                continue
            if last and _is_stale(decision, last):
                outcome.stale.append((decision, last))
                continue
            entry = Decision(
                file=sample.file,
                first=sample.file,
                given=sample.given,
                label=label,
                before=before,
                at=at,
                by=clean(decision.by) or user,
                made=decision.made,
                source=decision.source,
                topic=decision.topic,
            )
            outcome.stored.append(site.files.tied(entry, rows[0]))
        entries += outcome.stored
    return outcome


def _rows_of(site: StoredSite, decision: NewDecision) -> list[int]:
    """Find the rows of the file that a new decision is about.

    Where a file had copies, one of those is not that file after a move.
    """
    digest = decision.digest.removesuffix(COPIED)
    rows = site.files.rows_of(Decision(file=decision.file, digest=digest, label=None))
    ends = (
        file.split("/")[-2:]
        for file in (decision.file, *(site.samples[r].file for r in rows))
    )
    return rows if digest == decision.digest or len({*map(tuple, ends)}) == 1 else []


def _is_stale(decision: NewDecision, last: Decision) -> bool:
    """Whether a new decision was made without knowing of the last one.

    A person may change their own mind on a page that was made before either.
    """
    if decision.source and decision.source == last.source:
        return (decision.made or LONG_AGO) < (last.made or LONG_AGO)
    return decision.seen not in (None, version_of(last))


class _Spelling:
    """The site's own name for each class, so that a decision outlasts a renaming."""

    def __init__(self, site: StoredSite) -> None:
        self.naming = naming = site.naming
        own = sorted({sample.given for sample in site.samples})
        self.names = (
            {naming.key(name): name for name in site.classes}
            | {naming.key(naming(name)): name for name in own}
            | {naming.key(name): name for name in own}
        )

    def __call__(self, label: str | None, given: str) -> str | None:
        if not label:
            return label
        if self.naming.key(label) not in self.names and not (label := clean(label)):
            raise UserError("a label is blank; exclude the image, or name its class")
        key = self.naming.key(label)
        if key in map(self.naming.key, (given, self.naming(given))):
            return given
        return self.names.get(key, label)
