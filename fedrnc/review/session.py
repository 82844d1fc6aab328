"""What the review page is given, whether it is served or a file."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from fedrnc.data_prep.tables import FORMULA, REWRITTEN
from fedrnc.review.candidates import Candidate
from fedrnc.review.likeness import Likeness
from fedrnc.review.new_decisions import content_of, version_of
from fedrnc.review.verdicts import Status, StoredSite, Verdict
from fedrnc.review.wording import reason
from fedrnc.site.store.clusters import CLUSTERS
from fedrnc.site.store.decisions import LONG_AGO, Decision, Topic
from fedrnc.site.store.state import EVALUATION

PAGE = Path(__file__).with_name("page")
MARKS: dict[Topic, str] = {"label": "", "cluster": "\0"}  # no file's name has this one


def id_of(file: str, topic: Topic) -> str:
    """Name what a decision is about, as the page's `idOf` does."""
    return MARKS[topic] + file


class ReviewSession:
    """One review of a site, with a card for each file, the most urgent first.

    A card has the file's ordinary verdict. The page lays the candidates over it, so
    that a dismissal needs no server. `examples` limits the trusted images of a class.
    """

    def __init__(self, site: StoredSite, examples: int) -> None:
        self.site, self.candidates = site, site.all_candidates()
        self._inside = {row: one for one in site.candidates() for row in one.rows}
        self.cards = {v.file: v for v in sorted(site.ordinary(), key=self._urgency)}
        self.members = [site.samples[r].file for c in self.candidates for r in c.rows]
        self.likeness = Likeness(site, self._trusted(examples))
        self.conflicts = [
            files
            for copies in site.plan.copies
            if copies.conflict
            if (files := [file for file in copies.labels if file in self.cards])[1:]
        ]

    def rows(self, files: Iterable[str]) -> list[int]:
        return [self.cards[file].row for file in files]

    def files(self, rows: Iterable[int]) -> list[str]:
        return [*dict.fromkeys(self.site.samples[row].file for row in rows)]

    def decisions(self, since: int = -1) -> dict[str, dict[str, Any]]:
        """Return the log's last entry on each `id_of`, if it is later than `since`."""
        site = self.site
        newer = [entry for entry in site.log.read() if int(version_of(entry)) > since]
        return {
            id_of(site.samples[row].file, topic): self._shown(entry)
            for topic in MARKS
            for row, entry in site.files.latest(newer, topic).items()
        }

    def near(self, file: str, count: int) -> list[tuple[str, list[str]]]:
        """A card's given and its suggested class, each with its nearest examples."""
        card = self.cards[file]
        return [
            (name, self.files(self.likeness.examples(card.row, name, count)))
            for name in dict.fromkeys((card.given, card.suggested))
            if name
        ]

    def content(self, files: Iterable[str]) -> dict[str, Any]:
        """All that a fit may change on a page with these files' cards."""
        site, cards = self.site, [self.cards[file] for file in files]
        unknown = [card.row for card in cards if card.status == Status.UNKNOWN]
        # Where the federation looks for clusters, the site shows no others.
        own = {} if CLUSTERS in site.state.stored else self.likeness.clusters(unknown)
        return {
            "classes": site.classes,
            "unscored": sum(
                card.status == Status.PENDING
                and site.samples[card.row].decision is None
                for card in self.cards.values()
            ),
            "cards": [
                [
                    *(card.file, content_of(site, card.row), card.task, card.given),
                    *(own.get(card.row, -1), *self._said(card)),
                ]
                for card in cards
            ],
            "candidates": [*map(self._candidate, self.candidates)],
            "conflicts": self.conflicts,
            "asked": [card.file for card in cards if card.asked],
        }

    def page(self, content: dict[str, Any], **more: Any) -> str:
        """Render the page, with `more` for its script."""
        site = self.site
        data = {
            "site": site.state.header.site,
            "root": os.fsencode(site.root).decode(errors="replace"),
            "testing": site.state.header.run == EVALUATION,
            "missing": not site.root.is_dir(),
            "caseSensitive": site.settings.data.case_sensitive,
            "formula": FORMULA.pattern,
            "rewritten": REWRITTEN.pattern,
            "content": content,
            "decisions": self.decisions(),
        }
        environment = Environment(autoescape=True, loader=FileSystemLoader(PAGE))
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        environment.globals["part"] = lambda name: Markup(
            (PAGE / name).read_text("utf-8")
        )
        return environment.get_template("page.html").render(data=data | more)

    def _urgency(self, verdict: Verdict) -> Any:
        candidate = self._inside.get(verdict.row)
        return (verdict.within(candidate) if candidate else verdict).urgency()

    def _trusted(self, most: int) -> dict[str, list[int]]:
        """Each class's least suspect rows. A candidate's members need a decision."""
        site, found = self.site, defaultdict[str, list[tuple[float, int]]](list)
        decided = site.files.in_force(site.log.read())
        for card in self.cards.values():
            if site.samples[card.row].kept and not site.state.ledger.buffered[card.row]:
                continue
            if card.row in decided:
                found[site.naming(decided[card.row].label or "")].append((0, card.row))
            elif card.status == Status.OK and card.row not in self._inside:
                found[card.given].append((card.score, card.row))
        return {
            name: [row for _, row in sorted(rows)[:most]]
            for name, rows in found.items()
        }

    def _said(self, verdict: Verdict) -> list[str]:
        suggested = "" if verdict.suggested == verdict.given else verdict.suggested
        why = reason(verdict, self.site.plan.outline.refits)
        return [suggested, verdict.status, "" if why == verdict.status else why]

    def _candidate(self, candidate: Candidate) -> dict[str, Any]:
        return {
            "number": candidate.number,
            "scattered": candidate.scattered,
            "otherSites": candidate.other_sites,
            "members": [
                [file, *self._said(self.cards[file].within(candidate))]
                for file in self.files(candidate.rows)
            ],
        }

    def _shown(self, entry: Decision) -> dict[str, Any]:
        def named(label: str | None) -> str | None:
            return label and (self.site.naming(label) or label)

        when = entry.made or entry.at
        return {
            "label": named(entry.label),
            "before": named(entry.before),
            "by": entry.by,
            "made": 0 if when == LONG_AGO else round(1000 * when.timestamp()),
            "source": entry.source,
            "version": version_of(entry),
        }
