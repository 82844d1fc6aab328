"""The report on own data, in real browsers."""

import shlex
from collections import Counter

import numpy as np
import pytest

from fedrnc.results.report import render_report
from fedrnc.results.summary import closing_lines
from fedrnc.site.store.clusters import Clusters
from tests import farm
from tests.grid import DirectGrid, request_in
from tests.programs import printed_by


def rows(page, table):
    cells = "rows => rows.map(row => [...row.cells].map(c => c.textContent.trim()))"
    return page.locator(f"#{table} tbody tr").evaluate_all(cells)


def cut_off(page, way):
    """The tables that show only a part of their `Width` or `Height`."""
    test = f"box => box.scroll{way} > box.client{way} + 1"
    cut = f"boxes => boxes.filter({test}).map(box => box.firstChild.id)"
    return page.locator(".table").evaluate_all(cut)


@pytest.fixture
def south_missed_the_close(tmp_path, frozen):
    def drop(message, answer):
        reply, order = answer(), request_in(message)
        south = grid.nodes[message.metadata.dst_node_id]["partition-id"] == 1
        if south and order and order.phase == "closing":
            reply.content.pop("header")
        return reply

    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "sites/north/1/also red", "red", start=30)
    farm.add(tmp_path / "sites/north/1" / farm.FORMULA, "green", 90)  # most labels hold
    values = frozen | {"method": "fedrnc-sums", "data.hold-out": 0.4}
    values |= {"federation.quorum": 0.5}
    grid = DirectGrid.simulating(2, intercept=drop)
    return values, farm.train(tmp_path, values, grid)


@pytest.mark.charts
def test_it_names_weak_classes_and_sites_and_whose_images_count(
    tmp_path, south_missed_the_close, tab
):
    result = south_missed_the_close[1]
    page, detail = tab((tmp_path / "run/report.html").as_uri()), result["breakdown"]
    classes = rows(page, "classes")
    accuracies = {row[0]: detail["classes"][row[0]]["accuracy"] for row in classes}
    assert [*accuracies.values()] == sorted(accuracies.values())
    assert accuracies[farm.FORMULA] > 99 and "red" in classes[0][0]
    for name, accuracy, interval, images in classes:
        one = detail["classes"][name]
        assert images == str(one["images"])
        assert accuracy == f"{result['per_task'][-1]['class_accuracy'][name]:.1f}%"
        assert interval == "{:.0f} to {:.0f}".format(*one["interval"])
    assert {*rows(page, "confusions")[0][:2]} == {"red", "also red"}
    assert [row[0] for row in rows(page, "sites")] == ["north"]
    doubted = sum(
        v.doubted for v in farm.verdicts(tmp_path / "run/sites/north").values()
    )
    assert [row[:2] for row in rows(page, "labels")] == [["north", str(doubted)]]
    assert doubted >= len(farm.PLANTED)
    assert "decision, not counting south" in page.inner_text("body")
    assert [row[:2] for row in rows(page, "missed")] == [["south", "task 1, closing 1"]]
    assert "rests on the images of north only, since south missed" in page.inner_text(
        "body"
    )

    keys = [row[0] for row in rows(page, "settings")]
    assert {"fedrnc-sums.mend", "fedrnc.min-samples"} <= {*keys} and len(keys) < 30
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert cut_off(page, "Width") == []


def test_a_resume_closes_the_task_with_the_site_that_was_missing(
    tmp_path, south_missed_the_close
):
    values, first = south_missed_the_close
    result = farm.train(tmp_path, values, resume=True)
    assert [*result["breakdown"]["sites"]] == ["north", "south"]
    assert result["weights_sha256"] == first["weights_sha256"]


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_it_has_a_dark_mode(unbroken, tab):
    page = tab((unbroken[0] / "report.html").as_uri())
    page.emulate_media(color_scheme="dark")
    ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert ground == "rgb(13, 17, 23)"


@pytest.mark.charts
def test_it_draws_the_curves_of_a_run_that_trusted_no_label(unbroken):
    tasks = [
        task | {"labels": task["labels"] | {"precision": None}}
        for task in unbroken[1]["per_task"]
    ]
    page = render_report(unbroken[1] | {"per_task": tasks}, [])
    assert page.count("data:image/svg+xml") == 2  # without rounds, none of the loss


@pytest.mark.parametrize(("forgetting", "way"), [(-2.04, "above"), (2.04, "below")])
def test_forgetting_is_said_in_words(unbroken, forgetting, way):
    result = unbroken[1] | {"forgetting": forgetting}
    for text in (render_report(result, []), closing_lines(result, unbroken[0])[1]):
        assert f"2.0 points {way} their earlier best" in text and "-2.0" not in text


def test_a_class_that_fell_is_named_although_the_mean_rose(unbroken):
    falls = {"class_forgetting": {"dog": -26, "wolf": 24}, "forgetting": -1}
    result = unbroken[1] | falls
    for text in (render_report(result, []), closing_lines(result, unbroken[0])[1]):
        assert "fell most, by 24.0 points" in text and "wolf" in text
        assert "None" not in text


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)
def test_a_large_report_is_whole_on_paper_and_on_a_phone(unbroken, tmp_path, tab):
    names = [f"Canis lupus familiaris_var_{number}" for number in range(100)]
    one = {"right": 38, "images": 51, "accuracy": 100.0, "interval": [70, 100]}
    task = unbroken[1]["per_task"][0] | {"class_accuracy": dict.fromkeys(names, 100.0)}
    result = unbroken[1] | {
        "classes": names,
        "per_task": [task | {"task": number + 1} for number in range(12)],
        "breakdown": {
            "classes": dict.fromkeys(names, one),
            "confusions": [[*names[:2], 13]],
        },
    }
    (tmp_path / "report.html").write_text(render_report(result, []), "utf-8")
    page = tab((tmp_path / "report.html").as_uri())
    page.emulate_media(media="print", color_scheme="dark")
    assert cut_off(page, "Height") == []
    assert page.locator("tbody tr:visible").count() == page.locator("tbody tr").count()
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(31, 35, 40)"
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 340, "height": 700})
    for folded in page.locator("summary").all():
        folded.click()
    assert cut_off(page, "Width") == []


@pytest.mark.parametrize("secure", [False, True])
def test_it_counts_what_the_reviews_show_and_names_the_next_step(
    tmp_path, frozen, monkeypatch, secure
):
    arrays = [
        np.arange(6),
        np.arange(6) // 3,
        np.array([True, False]),
        np.zeros(2, int),
    ]
    monkeypatch.setattr(Clusters, "among", lambda _: Clusters(*arrays))
    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "sites/north/1/also red", "red", start=30)
    farm.add(tmp_path / "sites/north/1" / farm.FORMULA, "green", 90)  # most labels hold
    farm.add(tmp_path / "sites/south/1/unlabelled", "blue", 5, start=30)
    values = frozen | {"method": "fedrnc-sums", "privacy.secure-sum": secure}
    result, out = farm.train(tmp_path, values), tmp_path / "run"
    verdicts = [v for site in out.glob("sites/*") for v in farm.verdicts(site).values()]
    shown = Counter(str(v.status) for v in verdicts if v.doubted)
    assert shown["worth a look"] and shown["unlabelled"]

    lines = closing_lines(result, out)
    [counted] = [line for line in lines if "wait in the sites' reviews" in line]
    assert counted.startswith(f"{shown.total()} image(s) wait")
    assert f"{shown['worth a look']} worth a look" in counted
    assert "6 in candidates for a class that nobody has named" in counted
    review, resume = (shlex.split(line.partition(": ")[2]) for line in lines[-2:])
    assert review == ["fedrnc", "review", str(out / "sites/north"), "--serve"]
    assert resume == ["fedrnc", "run", "--resume", "--out", str(out)]
    printed_by(*review[1:-1], f"--out={tmp_path / 'review'}")
    page = (out / "report.html").read_text()
    assert f"<b>{shown.total()}</b>" in page and shlex.join(review) in page
    assert ("secure sums hide single sites" in page) == secure


def test_under_a_budget_it_claims_no_test_and_says_what_was_spent(tmp_path, frozen):
    farm.first_task(tmp_path / "sites")
    farm.add(tmp_path / "sites/north/2/grey", "grey")
    values = {
        "method": "fedrnc-sums",
        "fedrnc-sums.exchanges": 3,
        "privacy.epsilon": 500,
    }
    result = farm.train(tmp_path, frozen | values)
    page = (tmp_path / "run/report.html").read_text()
    assert result["test_split"] is None and "Tested on" not in page
    assert "<img" not in page and "n/a" not in page and "None" not in page
    assert "ε = 500</b>" in page and "privacy.epsilon=HIGHER" in page
    for lacking in ("Figures on accuracy", "Counts of doubted labels"):
        assert f"{lacking}: under a privacy budget" in page
