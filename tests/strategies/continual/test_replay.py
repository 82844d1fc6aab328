"""Replay, and the two methods that bound it: FedAvg and the oracle."""

import numpy as np
import pytest

from tests.grid import DirectGrid, run, states


def test_replay_keeps_a_balanced_memory_of_labels_as_given(tmp_path):
    result = run(tmp_path, {"method": "replay", "buffer.size": 28})
    for state in states(tmp_path):
        labels = state.ledger.label[state.ledger.held]
        assert np.unique(labels, return_counts=True)[1].tolist() == [7] * 4
    rate = result["noise_rate"]
    assert rate == pytest.approx(100 * 27 / 67)
    assert (
        result["labels"]["precision"]
        == result["labels"]["recall"]
        == pytest.approx(100 - rate)
    )


def test_fedavg_is_replay_without_a_memory(tmp_path):
    fedavg = run(tmp_path / "a", {"method": "fedavg"})
    empty = run(tmp_path / "b", {"method": "replay", "buffer.size": 0})
    assert fedavg["weights_sha256"] == empty["weights_sha256"]
    assert [len(state.buffer) for state in states(tmp_path / "a")] == [0, 0, 0]


def test_the_oracle_learns_hidden_classes_but_is_scored_on_visible_ones(tmp_path):
    oracle = run(
        tmp_path / "a", {"method": "oracle", "tasks": 1}, DirectGrid.simulating(1)
    )
    assert oracle["labels"]["precision"] == oracle["labels"]["recall"] == 100
    assert len(oracle["classes"]) == 3
    assert len(oracle["per_task"][0]["class_accuracy"]) == 2
