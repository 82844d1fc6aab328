"""The report on own data, in real browsers."""

import pytest

from fedrnc.results.report import render_report
from fedrnc.results.summary import closing_lines
from tests import farm
from tests.grid import DirectGrid, request_in


def rows(page, table):
    cells = "rows => rows.map(row => [...row.cells].map(c => c.textContent.trim()))"
    return page.locator(f"#{table} tbody tr").evaluate_all(cells)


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
    assert accuracies[farm.FORMULA] == 100 and "red" in classes[0][0]
    for name, count, accuracy, interval in classes:
        one = detail["classes"][name]
        assert count == f"{one['right']} of {one['images']}"
        assert accuracy == f"{result['per_task'][-1]['class_accuracy'][name]:.1f}%"
        assert interval == "{:.0f} to {:.0f}".format(*one["interval"])
    assert {*rows(page, "confusions")[0][:2]} == {"red", "also red"}
    assert [row[0] for row in rows(page, "sites")] == ["north"]
    assert rows(page, "labels") == [
        ["north", *map(str, result["doubts"]["north"].values())]
    ]
    assert result["doubts"]["north"]["changed"] > 0
    assert [row[:2] for row in rows(page, "missed")] == [["south", "task 1, closing 1"]]
    assert "rests on the images of north only, since south missed" in page.inner_text(
        "body"
    )

    keys = [row[0] for row in rows(page, "settings")]
    assert {"fedrnc-sums.mend", "fedrnc.min-samples"} <= {*keys} and len(keys) < 30
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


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
    assert page.count("data:image/svg+xml") == 3


@pytest.mark.parametrize(("forgetting", "way"), [(-2.04, "above"), (2.04, "below")])
def test_forgetting_is_said_in_words(unbroken, forgetting, way):
    result = unbroken[1] | {"forgetting": forgetting}
    for text in (render_report(result, []), closing_lines(result, unbroken[0])[1]):
        assert f"2.0 points {way} their earlier best" in text and "-2.0" not in text
