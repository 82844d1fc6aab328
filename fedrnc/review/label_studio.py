"""Doubted images as Label Studio's tasks, and its export as rows of decisions."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fedrnc.base.errors import UserError
from fedrnc.base.tables import read_text
from fedrnc.review.verdicts import Verdict

EXCLUDE = "(exclude this image)"


def config(classes: Iterable[str]) -> str:
    """The labelling interface, for a project's settings."""
    view, about = ElementTree.Element("View"), {"toName": "image"}
    ElementTree.SubElement(view, "Text", name="about", value="$about")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    choices = ElementTree.SubElement(
        view, "Choices", about, name="label", layout="select"
    )
    for name in (*classes, EXCLUDE):
        ElementTree.SubElement(choices, "Choice", value=name)
    hint = {"placeholder": "A new class", "maxSubmissions": "1", "rows": "1"}
    ElementTree.SubElement(view, "TextArea", about | hint, name="new_label")
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def task(verdict: Verdict, picture: str, stamp: str) -> dict[str, Any]:
    """`picture` is a data URL, so that Label Studio needs no access to the files."""
    score = None if math.isnan(verdict.score) else round(verdict.score, 4)
    about = f"{verdict.file} is labelled {verdict.given} ({verdict.status})."
    data = {"image": picture, "about": about, "file": verdict.file, "stamp": stamp}
    data |= {"given": verdict.given, "suggested": verdict.suggested}
    if not verdict.suggested:
        return {"data": data}
    result = {"from_name": "label", "to_name": "image", "type": "choices"}
    choice = {**result, "value": {"choices": [verdict.suggested]}}
    prediction = {"model_version": "fedrnc", "score": score, "result": [choice]}
    return {"data": data, "predictions": [prediction]}


def read_export(path: Path) -> list[tuple[str, dict[str, str]]]:
    """From its JSON or JSON-MIN: where each answer is, and its cells."""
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
    return rows


def _rows(one: Mapping[str, Any]) -> Iterable[dict[str, str]]:
    data = one.get("data", one)
    answers: list[tuple[Mapping[str, Any], Any]]
    answers = [] if "data" in one else [(one, one.get("annotator"))]
    for annotation in one.get("annotations", ()) if "data" in one else ():
        values = {r["from_name"]: r["value"] for r in annotation["result"]}
        if not annotation.get("was_cancelled"):
            answers.append((values, annotation.get("completed_by")))
    for answer, person in answers:
        label = _text(answer.get("new_label")) or _text(answer.get("label"))
        person = person.get("email") if isinstance(person, dict) else person
        if label:
            yield {
                "file": str(data["file"]),
                "stamp": str(data["stamp"]),
                "decision": "exclude" if label == EXCLUDE else "retype",
                "label": "" if label == EXCLUDE else label,
                "by": f"Label Studio user {person}" if person else "Label Studio",
            }


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("choices") or value.get("text")
    if isinstance(value, list):
        value = value[-1] if value else None
    return "" if value is None else str(value).strip()
