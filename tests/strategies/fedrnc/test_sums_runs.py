"""Whole runs of `fedrnc-sums`: own sites, stops, and sites that come and go."""

import shutil
from itertools import count

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.predict import Model
from fedrnc.review.status import site_status
from fedrnc.review.verdicts import Status, StoredSite
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.values import read_values
from fedrnc.site.store.state import SiteState
from tests import farm
from tests.faults import BRISK, at_site_2
from tests.grid import DirectGrid, request_in, rounds, run, run_with_stops

COLOURS = ["red", "green", "blue"]


@pytest.fixture
def sums(frozen):
    return frozen | {"method": "fedrnc-sums", "tasks": 1, "fedrnc-sums.exchanges": 7}


def head_by_name(out):
    checkpoint = Checkpoint.load(out)
    final = checkpoint.records["classifier"]
    rows = np.column_stack([final["head.weight"], final["head.bias"]])
    return dict(zip(checkpoint.state.classes.names, rows, strict=True))


def test_killed_in_every_round_it_gives_the_same_weights(tmp_path, sums):
    values = sums | {"tasks": 2, "fedrnc-sums.exchanges": 5}
    whole = run(tmp_path / "a", values)
    assert len(rounds(tmp_path / "a")) == 10
    assert (
        run_with_stops(tmp_path / "b", values)["weights_sha256"]
        == whole["weights_sha256"]
    )


def test_it_ends_by_itself_and_a_site_keeps_features_but_no_image(tmp_path, sums):
    run(tmp_path, sums | {"fedrnc-sums.exchanges": 99, "noise.rate": 0})
    assert 7 < len(rounds(tmp_path)) < 40
    state = SiteState.load(tmp_path / "sites/site-1")
    assert (len(state.buffer), state.by_row["features"].shape) == (
        0,
        (40, 16),
    )


@pytest.mark.parametrize(
    ("draw", "blur"), [(farm.square, False), (farm.patchwork, True)]
)
def test_the_review_finds_the_planted_labels(tmp_path, frozen, draw, blur):
    frozen |= {"privacy.blur": blur}
    farm.first_task(tmp_path / "sites", draw)
    assert farm.train(tmp_path, frozen | {"method": "fedrnc-sums"})["accuracy"] > 90
    verdicts = StoredSite(tmp_path / "run/sites/north").verdicts()
    found = {(v.file, v.suggested) for v in verdicts if v.status != Status.OK}
    assert found == {(file, "blue") for file in farm.PLANTED}
    [blue] = Model(tmp_path / "run").predict([farm.square("blue", 99)])
    assert blue.label == "blue"


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize(
    ("filed", "warning"),
    [
        ({"red": ["red", "blue"], "green": ["green"]}, "seems to file 'blue' as 'red'"),
        (dict.fromkeys(COLOURS, COLOURS), "are mostly doubted"),
    ],
)
def test_a_site_with_bad_habits_is_named(tmp_path, frozen, filed, warning, secure):
    """With secure sums, only the site itself learns that it is the one."""
    sites = {name: {c: [c] for c in COLOURS} for name in ("north", "south")}
    starts = count(0, 24)
    for site, labels in (sites | {"west": filed}).items():
        for label, colours in labels.items():
            folder = tmp_path / "sites" / site / "1" / label
            for colour in colours:
                farm.add(folder, colour, 24, next(starts), farm.patchwork)
    values = {"method": "fedrnc-sums", "privacy.secure-sum": secure}
    said = " ".join(farm.train(tmp_path, frozen | values)["warnings"])
    assert "At 1 site(s)" in said if secure else f"west {warning}" in said
    assert "north" not in said and ("west" in said) != secure
    north, west = (site_status(tmp_path / "run/sites" / s) for s in ("north", "west"))
    assert north["warnings"] == [] and warning in west["warnings"][0]


def test_the_order_of_tasks_does_not_matter(tmp_path, frozen):
    for name, (early, late) in {"a": "12", "b": "21"}.items():
        sites = tmp_path / name / "sites"
        farm.add(sites / "north" / early / "red", "red")
        farm.add(sites / "north" / early / "red", "blue", 4)
        farm.add(sites / "north" / late / "green", "green")
        farm.add(sites / "south" / early / "grey", "grey")
        farm.add(sites / "south" / late / "blue", "blue")
        values = {"method": "fedrnc-sums", "data.test": str(sites / "north" / late)}
        farm.train(tmp_path / name, frozen | values | {"privacy.blur": False})
    a, b = (head_by_name(tmp_path / name / "run") for name in "ab")
    assert [*a] != [*b]
    for name in a:
        assert a[name] == pytest.approx(b[name], abs=0.01)


@pytest.mark.parametrize("steps", [{1}, {2}, {4}, range(3, 99, 2)])
def test_a_site_that_drops_out_leaves_no_trace_until_it_is_back(
    tmp_path, sums, said, steps
):
    """It answers again at once, but a fit has a fixed set of sites."""
    sums |= {"privacy.blur": False}  # whose size depends on how many sites are asked

    def fail(message, answer):
        answer().content.pop("header")
        return grid.received[-1]

    grid = at_site_2(steps, fail)
    result = run(tmp_path / "run", sums, grid)
    run(tmp_path / "without", sums | {"federation.without": "site-2"})
    ours, without = (head_by_name(tmp_path / name) for name in ("run", "without"))
    for name in without:
        assert ours[name] == pytest.approx(without[name], abs=1e-3)
    assert result["left_out"] == {"site-2": 1}
    gone = sorted({*ours} - {*without})
    assert f"will never predict {gone[0]!r}, {gone[1]!r}" in said()

    back = run(tmp_path / "run", sums, resume=True)
    assert back["weights_sha256"] == run(tmp_path / "whole", sums)["weights_sha256"]
    assert len(back["per_task"]) == 1
    assert run(tmp_path / "run", sums, resume=True)["work"] == back["work"]


def test_a_site_that_returns_within_patience_stays_in_the_fit(tmp_path, sums):
    def once(message, answer):
        reply = answer()
        if not failed:
            failed.append(reply.content.pop("header"))
        return reply

    failed = []
    result = run(
        tmp_path / "a", sums | {"federation.patience": 9}, at_site_2({3}, once)
    )
    assert (len(failed), result["left_out"]) == (1, {})
    assert result["weights_sha256"] == run(tmp_path / "b", sums)["weights_sha256"]


def test_below_quorum_a_fit_stops_and_can_go_on_without_a_site(tmp_path, sums):
    values = sums | BRISK | {"federation.quorum": 1}
    with pytest.raises(UserError, match="2 of 3 sites answered, but 3 must"):
        run(tmp_path / "run", values, at_site_2({4}, lambda message, answer: None))
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    whole = run(tmp_path / "whole", sums)["weights_sha256"]
    assert run(tmp_path / "run", values, resume=True)["weights_sha256"] == whole

    grid = DirectGrid.simulating()
    run(tmp_path / "copy", values | {"federation.without": "site-2"}, grid, resume=True)
    phases = [order.phase for order in map(request_in, grid.sent) if order]
    assert phases[:3] == ["moments", "moments", "screening"]


def test_it_needs_a_frozen_backbone(command):
    assert "needs a frozen pretrained" in command("run demo --set method=fedrnc-sums")


def test_sites_outside_a_broken_fit_can_make_its_quorum(tmp_path, sums):
    def fail(message, answer):
        reply, order = answer(), request_in(message)
        site = grid.nodes[message.metadata.dst_node_id]["partition-id"]
        if order and ((site, order.step) == (2, 1) or (site == 1 and order.step > 2)):
            reply.content.pop("header")
        return reply

    grid = DirectGrid.simulating(intercept=fail)
    run(tmp_path, sums, grid)
    assert Checkpoint.load(tmp_path).state.position.cohort == ["site-1", "site-3"]


def test_a_site_that_is_removed_as_the_task_closes_leaves_the_model(tmp_path, sums):
    def stop(message, answer):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "run", sums, at_site_2({7}, stop))
    values = sums | {"federation.without": "site-2"}
    assert len(run(tmp_path / "run", values, resume=True)["per_task"]) == 1
    run(tmp_path / "without", values)
    ours, without = (head_by_name(tmp_path / name) for name in ("run", "without"))
    for name in without:
        assert ours[name] == pytest.approx(without[name], abs=1e-3)


def test_a_first_task_that_is_too_small_does_not_block_the_next(tmp_path, frozen, said):
    for task, images in [("1", 2), ("2", 5)]:
        for colour in ("red", "blue"):
            farm.add(tmp_path / "sites/north" / task / colour, colour, images)
    run(
        tmp_path / "run",
        read_values("photos")
        | {"data.sites": str(tmp_path / "sites"), "data.size": 16}
        | frozen,
        DirectGrid.simulating(1),
    )
    assert "will never predict 'blue', 'red'" in said()
    found = Model(tmp_path / "run").predict(farm.square(c, 99) for c in ("red", "blue"))
    assert [one.label for one in found] == ["red", "blue"]
