"""Unlabelled images as their owners keep them: what is read, and what is asked."""

import pytest

from fedrnc.data_prep.own import description
from fedrnc.data_prep.own.survey import survey
from fedrnc.strategies.checks import build_settings
from tests.pictures import encoded, noise, put

PHOTO = encoded(noise(20, 20))
CLASSES = ["fox/f{}.png", "owl/o{}.png"]
TASKS = [f"{task}/{form}" for task in "12" for form in CLASSES]
STORE = ["images/f{}.png", "images/o{}.png", "images/u{}.png"]
LINES = [f"{kind[0]}{n}.png,{kind}" for kind in ("fox", "owl") for n in range(6)]


def table(cell=None, lines=LINES):
    more = [] if cell is None else [f"u{n}.png,{cell}" for n in range(6)]
    return "\n".join(["file,label", *lines, *more])


# The images, any table, the labelled images, and the task of the unlabelled ones.
READ = {
    "beside classes": ([*CLASSES, "Unlabeled/u{}.png"], "", 12, "1"),
    "with folders": ([*CLASSES, "unlabelled/2024/may/u{}.png"], "", 12, "1"),
    "beside tasks": ([*TASKS, "no_label/u{}.png"], "", 24, "1"),
    "in a task": ([*TASKS, "2/unlabelled/u{}.png"], "", 24, "2"),
    "as a later task": ([*TASKS, "3/unlabelled/u{}.png"], "", 24, "1"),
    "alone": (["unlabelled/u{}.png"], "", 0, "1"),
    "beside a table": ([*STORE[:2], "unlabelled/u{}.png"], table(), 12, "labels"),
    "unlisted": (STORE, table(), 12, "labels"),
    "empty cells": (STORE, table(""), 12, "labels"),
    "NA": (STORE, table("NA"), 12, "labels"),
    "only empty cells": (STORE[2:], table("", []), 0, "1"),
}
# The images, the line to write, and the labelled images.
ASKED = {
    "unsorted": ([*CLASSES, "unsorted/u{}.png"], '"unsorted"', 12),
    "unsorted, with folders": ([*CLASSES, "To sort/may/u{}.png"], '"To sort"', 12),
    "loose": ([*CLASSES, "u{}.png"], '"/*.png"', 12),
    "only loose": (["u{}.png"], '"/*.png"', 0),
    "only a store": (["images/u{}.png"], '"images/**"', 0),
    "only cameras": (["cam1/u{}.png", "cam2/u{}.png"], '["cam1/**", "cam2/**"]', 0),
}


def read(root, forms=(), text="", **values):
    for file in (form.format(n) for form in forms for n in range(6)):
        put(root / file, PHOTO)
    if text:
        put(root / "labels.csv", text.encode())
    return survey(root, build_settings({"data.size": 16} | values), None)


def without_labels(root):
    return sorted(file.relative_to(root).as_posix() for file in root.rglob("u?.png"))


@pytest.mark.parametrize("case", READ)
def test_clear_ones_are_kept_without_a_question(tmp_path, case):
    forms, text, labelled, task = READ[case]
    found = read(tmp_path, forms, text)
    assert (found.findings.errors, found.findings.skipped) == ([], {})
    assert found.unlabelled == dict.fromkeys(without_labels(tmp_path), task)
    assert len(found.labels) == labelled
    description.save(tmp_path, found.proposal.description)
    again = read(tmp_path)
    assert (again.tasks, again.unlabelled) == (found.tasks, found.unlabelled)


@pytest.mark.parametrize("case", ASKED)
def test_unclear_ones_are_kept_after_an_answer(tmp_path, case):
    forms, value, labelled = ASKED[case]
    line = f"unlabelled = {value}"
    assert line in read(tmp_path, forms).findings.errors[0]
    put(tmp_path / "fedrnc.toml", line.encode())
    found = read(tmp_path)
    assert (found.findings.errors, len(found.labels)) == ([], labelled)
    assert [*found.unlabelled] == without_labels(tmp_path)


def test_a_class_of_that_name_stays_one_if_it_is_meant(tmp_path):
    rule = {"classes.rename": "no_label=bottle"}
    found = read(tmp_path, [*CLASSES, "no_label/u{}.png"], **rule)
    assert (len(found.labels), found.unlabelled) == (18, {})


def test_what_a_person_excluded_does_not_return_as_unlabelled(tmp_path):
    lines = ["file,given,label,source", "u0.png,fox,,person", "u1.png,,,none"]
    lines += [f"{line},{line[-3:]},given" for line in LINES]
    put(tmp_path / "images/u0.png", PHOTO)
    put(tmp_path / "images/u1.png", PHOTO)
    found = read(tmp_path, STORE[:2], "\n".join(lines))
    assert [*found.unlabelled] == ["images/u1.png"]
    assert "excluded" in found.findings.skipped["images/u0.png"]
