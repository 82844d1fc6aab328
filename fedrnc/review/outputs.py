"""`fedrnc review --out`: the verdicts as tables, and the work as files to hand over."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

from fedrnc.data_prep.own.duplicates import Copies
from fedrnc.data_prep.tables import kept_as_text, save_table
from fedrnc.review import label_studio
from fedrnc.review.new_decisions import content_of, version_of
from fedrnc.review.offline import MOST_ON_PAGE, OfflinePage
from fedrnc.review.verdicts import StoredSite, Verdict
from fedrnc.review.wording import reason
from fedrnc.storage import write_atomically

COLUMNS = (
    "file",
    "task",
    "given label",
    "suggested label",
    "score",
    "status",
    "cluster",
    "spot check",
)
DUPLICATES = ("set", "kind", "agreement", "file", "labelled as")


def write_review(site: StoredSite, out: Path, *, tasks: bool = False) -> list[Verdict]:
    """Write the page, its two tables and, if asked, Label Studio's `tasks`."""
    site.forget_deleted()
    verdicts = site.verdicts()
    save_table(out / "review.csv", COLUMNS, map(_cells, verdicts), private=True)
    save_table(
        out / "duplicates.csv", DUPLICATES, _duplicates(site.plan.copies), private=True
    )

    page = OfflinePage(site, verdicts)
    write_atomically(out / "review.html", page.html(), private=True)

    if tasks:
        latest = site.files.latest(site.log.read())
        made = [
            label_studio.task(
                v,
                page.pictures[v.file],
                f"s/{content_of(site, v.row)}/{version_of(latest.get(v.row))}//",
                reason(v, site.plan.outline.refits),
            )
            for v in [v for v in verdicts if v.doubted][:MOST_ON_PAGE]
            if v.file in page.pictures
        ]
        write_atomically(
            out / "label-studio.json", json.dumps(made).encode(), private=True
        )
        write_atomically(
            out / "label-studio.xml", label_studio.config(site.classes).encode()
        )
    return verdicts


def _cells(v: Verdict) -> list[str]:
    score = "" if math.isnan(v.score) else f"{v.score:.4f}"
    labels = map(kept_as_text, (v.given, v.suggested))
    marks = str(v.cluster or ""), "yes" if v.asked else ""
    return [v.file, v.task, *labels, score, v.status, *marks]


def _duplicates(sets: list[Copies]) -> Iterator[list[str]]:
    for number, one in enumerate(sets, 1):
        kind = "exact" if one.exact else "near"
        agreement = "conflict" if one.conflict else "agree"
        for file, label in one.labels.items():
            yield [str(number), kind, agreement, file, kept_as_text(label)]
