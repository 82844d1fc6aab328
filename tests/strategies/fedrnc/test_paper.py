"""The paper's FedRNC, in whole runs of the real apps on the direct grid."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from fedrnc.data_prep.benchmark import shards
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.fedrnc import paper as fedrnc
from tests.grid import DirectGrid, request_in, run, states


def test_fedrnc_runs_its_phases_in_order(unbroken):
    _, _, grid = unbroken
    orders = {order.step: order for order in filter(None, map(request_in, grid.sent))}
    phases = ["warm-up", "prototypes", "corrected", "closing"]
    assert [(o.task, o.phase) for o in orders.values()] == [
        (task, phase) for task in (0, 1) for phase in phases
    ]


def test_both_buffers_share_one_budget_and_hold_the_right_images(unbroken):
    out, _, _ = unbroken
    for state in states(out):
        ledger, shard = state.ledger, shards.Shard(out / "data" / state.header.site)
        tasks = [shard.read(task) for task in (0, 1)]
        assert len(ledger.clean) + len(ledger.noisy) == 30
        assert 0 < len(ledger.noisy) <= 6
        assert (
            state.buffer == np.concatenate([t.images for t in tasks])[ledger.held]
        ).all()
        given = [state.header.classes[label] for label in ledger.given]
        assert given == tasks[0].names() + tasks[1].names()


def test_each_ablation_takes_away_its_own_part(tmp_path, unbroken):
    keys = [
        "loss-filter",
        "prototypes",
        "task-similarity",
        "reuse-noisy",
        "correct-labels",
    ]
    results = {key: run(tmp_path / key, {f"fedrnc.{key}": False}) for key in keys}
    assert len({r["weights_sha256"] for r in (unbroken[1], *results.values())}) == 6
    labels = {key: result["labels"] for key, result in results.items()}
    assert labels["loss-filter"]["trusted"] == labels["loss-filter"]["seen"]
    assert labels["prototypes"]["changed"] == labels["correct-labels"]["changed"] == 0
    assert labels["correct-labels"]["trusted"] < labels["prototypes"]["trusted"]
    assert all(len(s.ledger.noisy) == 0 for s in states(tmp_path / "reuse-noisy"))


def test_a_round_survives_when_every_label_looks_noisy(tmp_path, monkeypatch):
    monkeypatch.setattr(
        fedrnc, "looks_clean", lambda losses: np.zeros(len(losses), bool)
    )
    labels = run(tmp_path)["labels"]
    assert (labels["trusted"], labels["changed"], labels["precision"]) == (0, 0, None)


@pytest.mark.parametrize(
    ("without", "labels", "noisy"),
    [
        ("warm-up", [0, 4, 1, 4, 4, 0, 4, 1], [5, 7]),
        ("reuse-noisy", [0, 4, 1, 4, 0, 0, 1, 1], [4, 5, 6, 7]),
        ("correct-labels", [0, 2, 1, 1, 0, 0, 1, 1], [1, 3, 4, 5, 6, 7]),
    ],
)
def test_stage_2_mends_an_earlier_task_in_both_buffers(without, labels, noisy):
    """Class 4 hid under labels 0 and 1 of the first task, and has a prototype now."""
    ledger = SiteState.new("a", "run", 16).ledger
    ledger.append(0, np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    ledger.append(1, np.array([2, 2, 3, 3]))
    ledger.trusted[4:8] = False
    ledger.label[1] = 2  # an earlier correction, made when class 4 had no prototype
    places = np.c_[[0.0, 40, 10, 40, 40, 0, 40, 10, 20, 20, 30, 30]]
    shared = {"means": np.c_[[0.0, 10, 20, 30, 40]], "present": np.ones(5, bool)}
    site = SimpleNamespace(
        ledger=ledger,
        received={"prototypes": shared},
        features=lambda model, rows: places[rows],
        global_model=lambda: None,
    )

    fedrnc.relabel_buffers(site, fedrnc.FedRNCOptions(**{without: 0}))
    assert ledger.label.tolist() == [*labels, 2, 2, 3, 3]
    assert ledger.noisy.tolist() == noisy
    assert ledger.given.tolist() == [0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("method", ["fedrnc", "fedrnc-plus"])
def test_a_class_that_loses_nearly_all_its_images_is_named(tmp_path, said, method):
    """The paper's loss filter takes a class that is hard to learn for noise."""
    values = {"method": method, "noise.rate": 0, "tasks": 1, "clients": 1}
    values |= {"split.visible": 10, "split.rare": 1, "split.samples": 100}
    run(tmp_path, values, DirectGrid.simulating(1))
    named = {*re.findall("nearly all images of '(.)'", said())}
    assert named == ({"0"} if method == "fedrnc" else set())
