"""What the review page is given, whether it is served or a file."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from fedrnc.data_prep.tables import FORMULA, REWRITTEN
from fedrnc.review.likeness import Likeness
from fedrnc.review.new_decisions import content_of, version_of
from fedrnc.review.verdicts import Status, StoredSite, Verdict
from fedrnc.site.store.decisions import LONG_AGO, Decision

PAGE = Path(__file__).with_name("page")


class ReviewSession:
    """One review of a site, with a card for each file.

    `examples` limits the trusted images of each class.
    """

    def __init__(self, site: StoredSite, examples: int) -> None:
        self.site, self.likeness = site, Likeness(site, examples)
        self.cards = {v.file: v for v in sorted(site.judged(), key=Verdict.urgency)}
        self.conflicts = [
            files
            for copies in site.plan.copies
            if copies.conflict
            if (files := [file for file in copies.labels if file in self.cards])[1:]
        ]

    def decisions(self, since: int = -1) -> dict[str, dict[str, Any]]:
        """Return each file's last entry in the log, if it is later than `since`."""
        newer = (e for e in self.site.log.read() if int(version_of(e)) > since)
        latest = self.site.files.latest(newer)
        return {self.site.samples[r].file: self._shown(e) for r, e in latest.items()}

    def near(self, file: str) -> list[list[str]]:
        """The nearest trusted files of a card's given and its suggested class."""
        card = self.cards[file]
        other = card.suggested if card.suggested != card.given else ""
        return [self.likeness.nearest(card.row, name) for name in (card.given, other)]

    def page(self, files: Iterable[str], **more: Any) -> str:
        """Render the page, with the cards of these files, and `more` for its script."""
        site, cards = self.site, [self.cards[file] for file in files]
        clusters = self.likeness.clusters(
            [c.row for c in cards if c.status == Status.UNKNOWN]
        )
        data = {
            "site": site.state.header.site,
            "key": f"fedrnc {site.state.header.site} {site.state.header.run}",
            "root": os.fsencode(site.root).decode(errors="replace"),
            "missing": not site.root.is_dir(),
            "chance": site.plan.outline.refits,
            "classes": site.classes,
            "total": len(self.cards),
            "cards": [
                [
                    *(card.file, card.task, card.given, card.suggested, card.status),
                    None if math.isnan(card.score) else round(card.score, 2),
                    content_of(site, card.row),
                    clusters.get(card.row, -1),
                ]
                for card in cards
            ],
            "formula": FORMULA.pattern,
            "rewritten": REWRITTEN.pattern,
            "conflicts": self.conflicts,
            "decisions": self.decisions(),
        }
        environment = Environment(autoescape=True, loader=FileSystemLoader(PAGE))
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        environment.globals["part"] = lambda name: Markup(
            (PAGE / name).read_text("utf-8")
        )
        return environment.get_template("page.html").render(data=data | more)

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
