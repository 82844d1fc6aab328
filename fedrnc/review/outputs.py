"""`fedrnc review --out`: the verdicts as tables, and the work as files to hand over."""

import json
import math
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedrnc.data_prep.own.duplicates import Copies
from fedrnc.data_prep.tables import kept_as_text, save_table
from fedrnc.review import label_studio
from fedrnc.review.new_decisions import NONE, content_of
from fedrnc.review.pictures import data_urls
from fedrnc.review.session import ReviewSession
from fedrnc.review.verdicts import StoredSite, Verdict
from fedrnc.storage import write_atomically

COLUMNS = (
    "file",
    "task",
    "given label",
    "suggested label",
    "score",
    "status",
    "cluster",
)
DUPLICATES = ("set", "kind", "agreement", "file", "labelled as")
MOST_ON_PAGE = 10_000
EXAMPLES, EXAMPLE_SIDE = 3000, 128  # over all classes


def write_review(site: StoredSite, out: Path, *, tasks: bool = False) -> list[Verdict]:
    """Write the page, its two tables and, if asked, Label Studio's `tasks`."""
    site.forget_deleted()
    verdicts = site.verdicts()
    save_table(out / "review.csv", COLUMNS, map(_cells, verdicts), private=True)
    save_table(
        out / "duplicates.csv", DUPLICATES, _duplicates(site.plan.copies), private=True
    )

    session = ReviewSession(site, max(EXAMPLES // max(len(site.classes), 1), 4))
    doubted, decisions = [v for v in verdicts if v.doubted], session.decisions()
    copies = (file for files in session.conflicts for file in files)
    wanted = dict.fromkeys([*(v.file for v in doubted), *copies, *reversed(decisions)])
    shown = {*islice(wanted, MOST_ON_PAGE)}
    files = [file for file in session.cards if file in shown]
    near = {file: session.near(file) for file in files}
    examples = (other for both in near.values() for one in both for other in one)
    sides = {session.cards[file].row: EXAMPLE_SIDE for file in examples}
    sides |= {session.cards[file].row: _side(len(files)) for file in files}
    pictures = data_urls(site, sides)
    command = shlex.join(["fedrnc", "decide", str(site.folders.run), "decisions.csv"])
    beyond = len(wanted) - len(files)
    page = session.page(
        files,
        near=near,
        pictures=pictures,
        command=command,
        beyond=beyond,
    )
    write_atomically(out / "review.html", page.encode(errors="replace"), private=True)

    if tasks:
        made = [
            label_studio.task(
                v,
                pictures[v.file],
                f"s/{content_of(site, v.row)}/"
                f"{decisions.get(v.file, {}).get('version', NONE)}//",
            )
            for v in doubted[:MOST_ON_PAGE]
            if v.file in pictures
        ]
        write_atomically(
            out / "label-studio.json", json.dumps(made).encode(), private=True
        )
        write_atomically(
            out / "label-studio.xml", label_studio.config(site.classes).encode()
        )
    return verdicts


def _side(cards: int) -> int:
    """Choose a picture's side in pixels, so that all cards take about 60 MB at most."""
    return min(1024, int(16_000 / math.sqrt(cards)))


def _cells(v: Verdict) -> list[str]:
    score = "" if math.isnan(v.score) else f"{v.score:.4f}"
    labels = map(kept_as_text, (v.given, v.suggested))
    return [v.file, v.task, *labels, score, v.status, str(v.cluster or "")]


def _duplicates(sets: list[Copies]) -> Iterator[list[str]]:
    for number, one in enumerate(sets, 1):
        kind = "exact" if one.exact else "near"
        agreement = "conflict" if one.conflict else "agree"
        for file, label in one.labels.items():
            yield [str(number), kind, agreement, file, kept_as_text(label)]
