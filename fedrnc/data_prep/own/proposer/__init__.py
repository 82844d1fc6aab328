"""Complete a site's description from its folder, or ask. All guessing is done here."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from fedrnc.base.errors import UserError
from fedrnc.base.names import loose
from fedrnc.data_prep.own.description import Description
from fedrnc.data_prep.own.listing import Listing
from fedrnc.data_prep.own.proposer import aside, doubts, layout, tables
from fedrnc.data_prep.own.proposer.draft import Choice, Draft, Question
from fedrnc.data_prep.own.reader import Labels, Reading, read

__all__ = ["Ask", "Proposal", "propose"]

Ask = Callable[[str, list[tuple[str, list[str]]]], int | None]


@dataclass
class Proposal:
    """A description and its reading, or else what is known and a question."""

    description: Description
    reading: Reading
    question: str = ""
    choices: tuple[tuple[str, list[str]], ...] = ()  # what each means, and its lines


def propose(
    listing: Listing,
    given: Description,
    begun: Collection[str],
    learned: Labels,
    ask: Ask | None = None,
) -> Proposal:
    """Complete the `given` description, or return the question that stops it.

    A question is answered by what a stored run has `learned`, or else by `ask`.
    """
    notices, asked = list[str](), set()
    while True:
        try:
            draft = Draft(listing, given, begun, learned)
            reading = _completed(draft)
            reading.findings.notices += notices
            return Proposal(draft.description, reading)
        except Question as question:
            text, choices = str(question), question.choices
            offers = [
                (c.meaning, given.with_keys(c.keys).lines(given)) for c in choices
            ]
            if text in asked:  # the owner's own lines stand against the answer
                return Proposal(given, Reading(), text, (*offers,))
            asked.add(text)
            if (place := _as_before(question, draft)) is not None:
                notices.append(
                    f"{text} This run keeps the labels that it has, so "
                    f"{offers[place][0]}. `fedrnc check` writes that down, or another "
                    "answer"
                )
            elif not ask or (place := ask(text, offers)) is None:
                return Proposal(given, Reading(), text, (*offers,))
            given = given.with_keys(choices[place].keys)


def _completed(draft: Draft) -> Reading:
    aside.propose(draft)
    tables.propose(draft)
    layout.propose(draft)
    reading = read(draft.listing, draft.description, draft.begun)
    doubts.raise_any(draft, reading)
    skipped = draft.unread | draft.findings.skipped
    reading.unlabelled = [file for file in reading.unlabelled if file not in skipped]
    for file, why in skipped.items():
        for labels in reading.tasks.values():
            labels.pop(file, None)
        reading.findings.skip(file, why)
    reading.findings.notices += draft.findings.notices
    return reading


def _as_before(question: Question, draft: Draft) -> int | None:
    """The choice under which most of the files in question keep their labels."""
    if not (files := [file for file in question.about if file in draft.learned]):
        return None
    kept = [_agreeing(choice, files, draft) for choice in question.choices]
    best = kept.index(max(kept))
    sure = 2 * kept[best] > len(files) and not question.choices[best].doubtful
    return best if sure else None


def _agreeing(choice: Choice, files: list[str], old: Draft) -> int:
    draft = Draft(old.listing, old.given.with_keys(choice.keys), old.begun, old.learned)
    with suppress(UserError):
        try:
            labels = _completed(draft).labels
        except Question as further:
            if not further.choices:
                return 0
            given = draft.given.with_keys(further.choices[0].keys)
            if given == draft.given:
                return 0
            return _agreeing(further.choices[0], files, draft)
        return sum(_plain(labels.get(f, "")) == _plain(old.learned[f]) for f in files)
    return 0


def _plain(label: str) -> str:
    """Strip a label of what may differ from the class that was made of it."""
    return re.sub(r"\.0+$|[\W_]", "", loose(label)) or label
