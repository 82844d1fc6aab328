"""Doubted images as Label Studio's tasks, and its export as rows of decisions."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged, printable
from fedrnc.data_prep.tables import read_text
from fedrnc.review.verdicts import Verdict

log = logging.getLogger(__name__)

EXCLUDE = "(exclude this image)"


def config(classes: Iterable[str]) -> str:
    """The labelling interface, for a project's settings."""
    view, about = ElementTree.Element("View"), {"toName": "image"}
    ElementTree.SubElement(view, "Text", name="about", value="$about")
    ElementTree.SubElement(view, "Header", value="Choose its class, or type a new one")
    choices = ElementTree.SubElement(
        view, "Choices", about, name="label", layout="select"
    )
    for name in (EXCLUDE, *classes):
        ElementTree.SubElement(choices, "Choice", value=name)
    hint = {"placeholder": "A new class", "maxSubmissions": "1", "rows": "1"}
    ElementTree.SubElement(view, "TextArea", about | hint, name="new_label")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def task(verdict: Verdict, picture: str, stamp: str, why: str) -> dict[str, Any]:
    """Make Label Studio's task for one verdict.

    `picture` is a data URL, so that Label Studio needs no access to the files.
    """
    score = None if math.isnan(verdict.score) else round(verdict.score, 4)
    label = f"is labelled {verdict.given}" if verdict.given else "has no label"
    about = f"{verdict.file} {label}."
    if verdict.suggested:
        about += f" Suggested: {verdict.suggested}."
    about += f" The model says: {why}."
    if verdict.cluster:
        about += f" It is in cluster {verdict.cluster}, which may be an unnamed class."
    data = {"image": picture, "about": about, "file": verdict.file, "stamp": stamp}
    data |= {"given": verdict.given, "suggested": verdict.suggested}
    data |= {"status": verdict.status, "cluster": str(verdict.cluster or "")}
    if not verdict.suggested:
        return {"data": data}
    result = {"from_name": "label", "to_name": "image", "type": "choices"}
    choice = {**result, "value": {"choices": [verdict.suggested]}}
    prediction = {"model_version": "fedrnc", "score": score, "result": [choice]}
    return {"data": data, "predictions": [prediction]}


def read_export(path: Path) -> list[tuple[str, dict[str, str]]]:
    """Read Label Studio's JSON or JSON-MIN: where each answer is, and its cells."""
    try:
        tasks = json.loads(read_text(path))
        rows = [
            (f"task {one.get('id', number)} of {path}", row)
            for number, one in enumerate(tasks, 1)
            for row in _rows(one)
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} is not Label Studio's JSON export of the review's tasks; export "
            "that project as JSON"
        ) from error
    if not rows:
        raise UserError(f"{path} holds no annotation; export it after submitting some")
    labels = Counter(
        file for file, _ in {(row["file"], row["label"]) for _, row in rows}
    )
    if split := sorted(file for file, count in labels.items() if count > 1):
        log.warning(
            "Warning: skipped, since its annotations differ: %s",
            printable(abridged(split)),
        )
    return [(where, row) for where, row in rows if labels[row["file"]] == 1]


def _rows(one: Mapping[str, Any]) -> Iterable[dict[str, str]]:
    """Yield a row for each annotation of one exported task.

    JSON-MIN has one flat object for each annotation.
    """
    flat = [] if "data" in one else [one]
    for annotation in one.get("annotations", ()) if "data" in one else ():
        values = {part["from_name"]: part["value"] for part in annotation["result"]}
        if not annotation.get("was_cancelled"):
            who = {"annotator": annotation.get("completed_by")}
            flat.append(one["data"] | annotation | values | who)
    for answer in flat:
        chosen, person = _text(answer.get("label")), answer.get("annotator")
        label = "" if chosen == EXCLUDE else _text(answer.get("new_label")) or chosen
        person = person.get("email") if isinstance(person, dict) else person
        stamp = str(answer["stamp"])
        if when := answer.get("updated_at"):  # so that a person can correct themselves
            source = hashlib.sha256(str(person).encode()).hexdigest()[:12]
            made = round(1000 * datetime.fromisoformat(when).timestamp())
            stamp = f"{stamp.rstrip('/')}/ls{source}/{made}"
        if label or chosen:
            yield {
                "file": str(answer["file"]),
                "stamp": stamp,
                "decision": "retype" if label else "exclude",
                "label": label,
                "by": f"Label Studio user {person}" if person else "Label Studio",
            }


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("choices") or value.get("text")
    if isinstance(value, list):
        value = value[-1] if value else None
    return "" if value is None else str(value).strip()
