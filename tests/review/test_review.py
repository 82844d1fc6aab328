"""Verdicts out, and a person's decisions in."""

import csv
from io import StringIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.base.errors import UserError
from fedrnc.data_prep.tables import read_table, write_table
from fedrnc.maths.verdicts import NO_CLASS, judge_labels
from fedrnc.review.decisions import take_decisions
from fedrnc.review.verdicts import Status, StoredSite
from fedrnc.site.store.ledger import Ledger
from tests import farm
from tests.pictures import put


def row_of(site, file):
    return [sample.file for sample in site.samples].index(file)


def test_verdicts_by_hand():
    probabilities = np.array(
        [[0.8, 0.1, 0.1], [0.1, 0.7, 0.2], [0.3, 0.4, 0.3]] + [[0.4, 0.3, 0.3]] * 2
    )
    doubted = np.array([True, False, False, False, True])
    suggested, score = judge_labels(probabilities, np.zeros(5, int), doubted)
    assert suggested.tolist() == [0, 1, NO_CLASS, 0, NO_CLASS]
    assert score == pytest.approx([0.2, 0.9, 0.7, 0.6, 0.6])


def test_the_table_has_every_sample_with_the_planted_ones_first(command, farm_copy):
    assert command("review run/sites/north --out review") == 0
    assert {f.stat().st_mode & 0o077 for f in farm_copy.glob("review/*")} == {0}
    with (farm_copy / "review/review.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header == [
        "file",
        "task",
        "given label",
        "suggested label",
        "score",
        "status",
        "cluster",
        "spot check",
    ]
    assert len(rows) == 52
    assert sorted(row[0] for row in rows[:4]) == farm.PLANTED
    assert {(*row[1:4], row[5]) for row in rows[:4]} == {
        ("1", "red", "blue", "suspect")
    }
    assert {row[2] for row in rows} == {"red", "'" + farm.FORMULA}


def test_a_method_cannot_overrule_a_person():
    ledger, rows = Ledger(), np.arange(3)
    ledger.append(0, np.zeros(3, int))
    ledger.decide(rows[:2], np.array([1, -1]))
    ledger.doubt(rows)
    assert ledger.trusted.tolist() == [True, False, False]
    ledger.correct(rows, np.full(3, 2))
    assert (ledger.label.tolist(), ledger.trusted.tolist()) == (
        [1, 0, 2],
        [True, False, True],
    )


def test_decisions_outrank_the_model_from_then_on(command, farm_copy):
    before = {p: p.read_bytes() for p in farm_copy.glob("sites/**/*.png")}
    decisions = ["Accept;BLUE;", "reject;blue;", ";blue;Grey", "exclude;blue;"]
    lines = [
        f"{file};{decision}"
        for file, decision in zip(farm.PLANTED, decisions, strict=True)
    ]
    text = "\n".join(
        ["File;Decision;Suggested label;Label", *lines, "1/red/red-1.png;;red;"]
    )
    put(farm_copy / "decisions.csv", text.encode())
    assert command("decide run/sites/north decisions.csv") == 0
    farm.add(farm_copy / "sites/north/2/grey", "grey")
    classes = farm.train(farm_copy, resume=True)["classes"]

    site = StoredSite(farm_copy / "run/sites/north")
    ledger, rows = site.state.ledger, [row_of(site, f) for f in farm.PLANTED]
    assert [classes[label] for label in ledger.label[rows[:3]]] == [
        "blue",
        "red",
        "grey",
    ]
    assert ledger.trusted[rows].tolist() == [True, True, True, False]
    statuses = {verdict.file: verdict.status for verdict in site.verdicts()}
    assert [statuses[file] for file in farm.PLANTED] == ["decided"] * 3 + ["excluded"]
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("other.png,reject,", "line 3 .* no file 'other.png'"),
        ("1/red/red-1.png,maybe,", "'maybe' is not one of accept"),
        ("1/red/red-1.png,retype,", "no label to retype"),
        ("1/red/red-1.png,reject,blue", "reject contradicts the label 'blue'"),
        ("1/red/red-0.png,exclude,", "decided twice"),
    ],
)
def test_a_bad_decision_is_named_and_none_is_stored(
    trained_farm, tmp_path, line, message
):
    site = StoredSite(trained_farm[0] / "run/sites/north")
    table = put(
        tmp_path / "d.csv",
        f"file,decision,label\n1/red/red-0.png,reject,\n{line}".encode(),
    )
    with pytest.raises(UserError, match=message):
        take_decisions(site, table)
    assert site.log.read() == []


def test_the_wrong_folder_gets_a_pointer(trained_farm, unbroken):
    with pytest.raises(UserError, match=r"name a site, such as .*north"):
        StoredSite(trained_farm[0] / "run")
    with pytest.raises(UserError, match="from a benchmark"):
        StoredSite(unbroken[0] / "sites/site-1")


@given(st.text("a'=+-@\",; é", min_size=1).map(str.strip).filter(bool))
def test_any_name_survives_a_table_and_never_starts_a_formula(tmp_path_factory, name):
    text = StringIO()
    write_table(text, ["file"], [[name]])
    assert list(csv.reader(StringIO(text.getvalue())))[1][0][0] not in "=+-@"
    table = put(tmp_path_factory.getbasetemp() / "names.csv", text.getvalue().encode())
    assert read_table(table, {"file": ["file"]}, ["file"]) == [(2, {"file": name})]


def test_corrections_are_trained_on_at_a_site_without_a_new_task(farm_copy):
    site = StoredSite(farm_copy / "run/sites/north")
    ledger = site.state.ledger
    row = np.flatnonzero(~ledger.held & ~ledger.held_out)[0]
    with (farm_copy / "d.csv").open("w") as file:
        write_table(
            file, ["file", "decision", "label"], [[site.samples[row].file, "", "grey"]]
        )
    take_decisions(site, farm_copy / "d.csv")
    farm.add(farm_copy / "sites/south/2/grey", "grey")
    farm.train(farm_copy, resume=True)
    ledger = StoredSite(farm_copy / "run/sites/north").state.ledger
    assert row in ledger.clean  # the only one of its class, so the buffer keeps it
    assert ledger.held.sum() == 30


def test_accept_needs_no_label_beside_it(farm_copy):
    site = farm_copy / "run/sites/north"
    farm.decide(farm_copy, site, [f"{farm.PLANTED[0]},accept,"])
    verdict = farm.verdicts(site)[farm.PLANTED[0]]
    assert (verdict.status, verdict.suggested) == (Status.DECIDED, "blue")
