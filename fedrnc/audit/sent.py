"""Fold a site's log into what has left, in a size that does not grow with the log."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedrnc.protocol import plain_words
from fedrnc.protocol.messages import Problem
from fedrnc.secure_sum.fixed_point import MASKED
from fedrnc.site.control import audit
from fedrnc.site.control.audit import Contents, Entry, Item
from fedrnc.site.control.budget import Budget
from fedrnc.storage.migrations.log import FORMER_RECORDS
from fedrnc.strategies.catalogue import built_in

Noise = Literal["none", "blur", "budget", "not recorded"]
Ends = tuple[int, int]  # the least and the most


class Span(BaseModel):
    """How often something happened, and when."""

    count: int = 0
    first: datetime | None = None
    last: datetime | None = None

    def add(self, time: datetime) -> None:
        self.count += 1
        self.first = min(self.first or time, time)
        self.last = max(self.last or time, time)


class Kind(Span):
    """One kind of thing that has left."""

    words: str
    noise: Noise


class Terms(BaseModel, frozen=True):
    """What the replies of one section have in common."""

    steps: bool  # or else messages for taking part
    recorded: bool  # whether the log has their contents
    approved: bool  # whether other code than the installed FedRNC replied
    masked: bool
    private: bool
    method: str | None


class Section(Span):
    """The replies that left on the same terms."""

    terms: Terms
    bytes: int = 0
    runs: set[str] = set()
    fits: set[tuple[str, int]] = Field(default=set(), exclude=True)
    codes: set[str] = set()
    budgets: set[Budget] = set()
    cautions: set[str] = set()
    images: Ends | None = None
    used: Ends | None = None
    summands: Ends | None = None
    unasked: int = 0  # reports, which the site repeats without a further line
    kinds: list[Kind] = []

    def enter(self, entry: Entry) -> None:
        contents = entry.contents or Contents()
        self.add(entry.time)
        self.bytes += entry.size
        self.unasked += not entry.run
        self.runs.add(entry.run)
        self.fits.add((entry.run, contents.fit or 0))
        self.codes.update(filter(None, [entry.code]))
        self.budgets.update(filter(None, [contents.budget]))
        self.cautions.update(contents.cautions)
        self.images = _widened(self.images, contents.images)
        self.used = _widened(self.used, contents.used)
        self.summands = _widened(self.summands, contents.summands)
        known = {(kind.words, kind.noise): kind for kind in self.kinds}
        for words, noise in dict.fromkeys(_kinds_in(entry)):
            if (kind := known.get((words, noise))) is None:
                self.kinds.append(kind := Kind(words=words, noise=noise))
            kind.add(entry.time)


class Sent(BaseModel):
    """All that a log shows for some days."""

    lines: Span = Span()  # of either direction
    unreadable: int = 0
    sections: list[Section] = []
    errors: dict[str, Span] = {}  # by what the server was told
    steps_by_day: Counter[date] = Counter()

    @classmethod
    def of(cls, state: Path, since: date | None, until: date | None) -> "Sent":
        """Read the log in a site's state. Both days count, and are in UTC."""
        sent, sections = cls(), dict[Terms, Section]()
        for entry in audit.entries(state):
            if entry is None:
                sent.unreadable += 1
                continue
            if not (since or date.min) <= entry.time.date() <= (until or date.max):
                continue
            sent.lines.add(entry.time)
            if entry.way == "out" and entry.error is not None:
                sent.errors.setdefault(_reason(entry.error), Span()).add(entry.time)
            elif entry.way == "out":
                if (terms := _terms(entry)) not in sections:
                    sections[terms] = Section(terms=terms)
                sections[terms].enter(entry)
                sent.steps_by_day.update([entry.time.date()] * terms.steps)
        sent.sections = sorted(sections.values(), key=lambda one: not one.terms.steps)
        return sent


def _terms(entry: Entry) -> Terms:
    contents = entry.contents or Contents()
    return Terms(
        steps=entry.type == "train" or bool(entry.records),
        recorded=entry.contents is not None,
        approved=entry.code is not None,
        masked=MASKED in entry.records,
        private=contents.budget is not None,
        method=contents.method,
    )


def _kinds_in(entry: Entry) -> Iterator[tuple[str, Noise]]:
    """Yield the words for all that a reply holds. Nothing is left out for want of any.

    The app's words never replace what the site itself has seen of the reply.
    """
    if contents := entry.contents:
        seen = {name: Item(words="") for name in entry.records if name != MASKED}
        for name, item in (seen | contents.records | contents.header).items():
            yield item.words.replace("**", "") or _unknown(name), item.noise or "none"
        return
    ours = entry.code is None
    for name in entry.records:
        if name == MASKED:
            yield "masked values, whose kind the log does not record", "not recorded"
        else:
            yield (ours and _declared().get(name)) or _unknown(name), "not recorded"
    if entry.header and MASKED not in entry.records:
        words = plain_words.REPLIES.get(entry.type) if ours else None
        yield words.whole if words else _unknown(entry.type), "not recorded"


def _unknown(name: str) -> str:
    return f"something named {name!r}, which the log does not describe"


@cache
def _declared() -> dict[str, str]:
    """Word each name of a built-in method's record, for a log that names no method."""
    meanings = {"weights": {plain_words.WEIGHTS: None}}
    for sends in (FORMER_RECORDS, *(m.spec.sends for m in built_in().values())):
        for name, words in sends.items():
            meanings.setdefault(name, {})[words.replace("**", "")] = None
    return {name: "; or else ".join(each) for name, each in meanings.items()}


def _reason(error: str) -> str:
    name = error.partition(":")[0]
    return Problem[name].value if name in Problem.__members__ else error[:200]


def _widened(ends: Ends | None, value: int | None) -> Ends | None:
    if value is None:
        return ends
    return (min(ends[0], value), max(ends[1], value)) if ends else (value, value)
