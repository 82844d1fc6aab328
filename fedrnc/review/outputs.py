"""`fedrnc review`: the verdicts as a table, and the doubted ones as a page."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from jinja2 import Environment
from PIL import Image

from fedrnc.base.storage import write_atomically
from fedrnc.base.tables import save_table
from fedrnc.data_prep.own.duplicates import Copies
from fedrnc.maths import Array
from fedrnc.review.verdicts import Status, StoredSite, Verdict

COLUMNS = ("file", "task", "given label", "suggested label", "score", "status")
DUPLICATES = ("set", "kind", "agreement", "file", "labelled as")
MOST_ON_PAGE = 10_000
EXAMPLES = 4
THUMBNAIL = 96
CHUNK = 500


def write_review(site: StoredSite, out: Path) -> list[Verdict]:
    """Write the page and its two tables into `out`, and return all verdicts."""
    site.forget_deleted()
    verdicts = site.verdicts()
    save_table(out / "review.csv", COLUMNS, map(_cells, verdicts))
    save_table(out / "duplicates.csv", DUPLICATES, _duplicates(site.plan.copies))
    write_atomically(out / "review.html", _page(site, verdicts).encode())
    return verdicts


def _cells(v: Verdict) -> list[str]:
    score = "" if math.isnan(v.score) else f"{v.score:.4f}"
    return [v.file, v.task, v.given, v.suggested, score, v.status]


def _duplicates(sets: list[Copies]) -> Iterator[list[str]]:
    for number, one in enumerate(sets, 1):
        kind, labels = (
            "exact" if one.exact else "near",
            "conflict" if one.conflict else "agree",
        )
        for file, label in one.labels.items():
            yield [str(number), kind, labels, file, label]


def _page(site: StoredSite, verdicts: list[Verdict]) -> str:
    doubted = [verdict for verdict in verdicts if verdict.doubted]
    shown = doubted[:MOST_ON_PAGE]
    examples = _examples(
        site, verdicts, {c for v in shown for c in (v.given, v.suggested)}
    )
    rows = [v.row for v in shown] + [row for rows in examples.values() for row in rows]
    pictures = {
        row: _thumbnail(image)
        for start in range(0, len(rows), CHUNK)
        for row, image in site.images(rows[start : start + CHUNK]).items()
    }
    notes = site.state.notes
    data = {
        "site": notes.site,
        "key": f"fedrnc {notes.site} {notes.run}",
        "classes": notes.classes,
        "seen": len(verdicts),
        "doubted": len(doubted),
        "examples": [
            [c, [pictures.get(r) for r in rows]] for c, rows in examples.items()
        ],
        "samples": [
            [
                v.file,
                v.task,
                v.given,
                v.suggested,
                round(v.score, 2),
                pictures.get(v.row),
            ]
            for v in shown
        ],
    }
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return Environment(autoescape=True).from_string(template).render(data=data)


def _examples(
    site: StoredSite, verdicts: list[Verdict], classes: set[str]
) -> dict[str, list[int]]:
    """For each class, the site's least suspect samples that still have a picture."""
    examples: dict[str, list[int]] = defaultdict(list)
    for verdict in reversed(verdicts):
        sure = (
            verdict.status in (Status.OK, Status.DECIDED)
            and verdict.suggested in classes
        )
        if (
            sure
            and len(examples[verdict.suggested]) < EXAMPLES
            and site.exists(verdict.row)
        ):
            examples[verdict.suggested].append(verdict.row)
    return examples


def _thumbnail(pixels: Array) -> str:
    image, file = Image.fromarray(pixels), BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file, "JPEG", quality=90)
    return base64.b64encode(file.getvalue()).decode()
