"""Decisions that are made in a spreadsheet or in Label Studio."""

import json
import subprocess
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest

from fedrnc.base.errors import UserError
from fedrnc.review.decisions import take_decisions
from fedrnc.review.new_decisions import (
    NewDecision,
    Outcome,
    content_of,
    store_decisions,
)
from fedrnc.review.outputs import write_review
from fedrnc.review.verdicts import StoredSite
from tests import farm
from tests.pictures import put
from tests.review.conftest import FEW, MANY
from tests.tools import program


def stored(outcome):
    return {entry.file: entry.label for entry in outcome.stored}


def test_the_table_goes_through_a_spreadsheet(north, tmp_path):
    def convert(*files):
        subprocess.run([program("ssconvert"), *files], cwd=tmp_path, check=True)

    write_review(site := StoredSite(north), tmp_path)
    convert("review.csv", "book.xlsx")
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    typed = {FEW[0]: ("accept", None), FEW[1]: ("reject", None), MANY[0]: (None, 7)}
    for number, (file, *_) in enumerate(book.active.values, 1):
        cells = ("decision", "label") if number == 1 else typed.get(file, ())
        for column, value in enumerate(cells, 7):
            book.active.cell(number, column, value)
    book.save(tmp_path / "book.xlsx")
    convert("book.xlsx", "back.csv")
    outcome = take_decisions(site, tmp_path / "back.csv")
    assert stored(outcome) == {FEW[0]: farm.FORMULA, FEW[1]: "007", MANY[0]: "007"}


def answer(name, kind, value, **more):
    result = {"from_name": name, "to_name": "image", "value": {kind: [value]}}
    return {"completed_by": 3, "result": [result], **more}


def test_tasks_go_to_label_studio_and_come_back_as_decisions(north, tmp_path):
    write_review(site := StoredSite(north), tmp_path, tasks=True)
    tasks = json.loads((tmp_path / "label-studio.json").read_text())
    tasks = {task["data"]["file"]: task for task in tasks}
    choices = ElementTree.parse(tmp_path / "label-studio.xml").iter("Choice")
    exclude, *classes = (choice.get("value") for choice in choices)
    assert (classes, len(tasks)) == (site.classes, 30 + 2 + 6 + 1)
    assert tasks[MANY[0]]["data"]["image"].startswith("data:image/jpeg;base64,/9j/")

    tasks[FEW[0]]["annotations"] = tasks[FEW[0]]["predictions"]
    for file, annotation in zip(
        MANY,
        [
            answer("label", "choices", "007"),
            answer("label", "choices", exclude),
            answer("new_label", "text", "owl"),
            answer("label", "choices", "blue", was_cancelled=True),
            answer("label", "choices", "blue"),
        ],
        strict=False,
    ):
        tasks[file]["annotations"] = [annotation]
    farm.decide(tmp_path, north, [f"{MANY[4]},reject,"])
    outcome = take_decisions(
        site, put(tmp_path / "a.json", json.dumps([*tasks.values()]).encode())
    )
    expected = {FEW[0]: farm.FORMULA, MANY[0]: "007", MANY[1]: "", MANY[2]: "owl"}
    assert stored(outcome) == expected
    assert [decision.file for decision, _ in outcome.stale] == [MANY[4]]

    flat = [tasks[MANY[5]]["data"] | {"label": "blue", "annotator": 1}]
    flat[0]["updated_at"] = "2026-03-01T10:00:00.5Z"
    outcome = take_decisions(site, put(tmp_path / "b.json", json.dumps(flat).encode()))
    assert (stored(outcome), outcome.stored[0].by) == (
        {MANY[5]: "blue"},
        "Label Studio user 1",
    )
    flat[0] |= {"label": "red", "updated_at": "2026-03-01T11:00:00Z"}
    outcome = take_decisions(site, put(tmp_path / "b.json", json.dumps(flat).encode()))
    assert stored(outcome) == {MANY[5]: "red"}  # a person may correct themselves
    for content in (b"{", b"[1]", b'[{"label": "x"}]'):
        with pytest.raises(UserError, match="not Label Studio's JSON export"):
            take_decisions(site, put(tmp_path / "c.json", content))


def test_a_decision_on_a_deleted_copy_does_not_reach_the_other(north):
    site = StoredSite(north)
    row = site.files.named("1/blue/copy.png")
    decision = NewDecision(
        file="1/blue/copy.png", digest=content_of(site, row), label=""
    )
    site.state.withdraw(np.array([row]))
    site.state.save(north)
    assert store_decisions(StoredSite(north), [decision]) == Outcome(missing=[decision])
