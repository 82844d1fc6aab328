import json
import re

import numpy as np
import pytest

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.shards import read_test_shard
from fedrnc.learning import models, training
from fedrnc.maths.head import weights_sha256
from fedrnc.model_store.network import ModelHeader
from fedrnc.protocol import wire
from fedrnc.results.report import render_report
from fedrnc.site.client.scorer import score_labels
from fedrnc.site.store.ledger import Ledger
from tests.grid import run


def test_the_saved_model_alone_gives_the_reported_accuracy(tmp_path):
    out, result = tmp_path, run(tmp_path, {"method": "replay", "train.epochs": 6})
    assert result["accuracy"] > 30
    card, weights = storage.load(out / "model.safetensors", ModelHeader)
    assert weights_sha256(weights) == result["weights_sha256"]
    test, _ = read_test_shard(out / "data" / "test")
    model = models.load_model(card.architecture, weights, "cpu")
    predicted = np.array(card.classes)[
        training.logits(model, test.images).argmax(axis=1)
    ]
    true = np.array(test.names())
    accuracy = np.mean(
        [np.mean(predicted[true == name] == name) for name in card.classes]
    )
    assert result["accuracy"] == pytest.approx(100 * accuracy)


def test_the_result_holds_the_promised_fields(unbroken):
    out, result, grid = unbroken
    assert result["format"] == 1
    assert (result["config"]["clients"], result["config"]["noise"]["rate"]) == (3, 0.4)
    assert [task["task"] for task in result["per_task"]] == [1, 2]
    assert result["per_task"][-1]["accuracy"] == result["accuracy"]
    assert all(
        isinstance(result[k], float) for k in ("forgetting", "stability", "plasticity")
    )
    # All but the first exchange, which asks whether Flower simulates.
    assert result["bytes_up"] == sum(wire.size(m.content) for m in grid.received[1:])
    assert result["bytes_down"] == sum(wire.size(m.content) for m in grid.sent[1:])
    rounds = [
        json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()
    ]
    assert [one["step"] for one in rounds] == list(range(1, 9))


def test_label_counts_by_hand():
    ledger = Ledger()
    ledger.append(0, np.zeros(6, int))
    ledger.label[[1, 2]] = 1
    ledger.trusted[[3, 4]] = False
    counts = score_labels(
        ledger, [["a", "b", "c", "a", "b", "unseen"], ["later"]], ["a", "b", "c"]
    )
    assert counts.model_dump() == {
        "seen": 6,
        "wrong": 4,
        "caught": 3,
        "changed": 2,
        "mended": 1,
        "trusted": 4,
        "trusted_right": 2,
    }


def test_the_report_is_self_contained_and_keeps_names_as_text(unbroken):
    out, result, _ = unbroken
    sources = re.findall(r'(?:src|href)="(.{5})', (out / "report.html").read_text())
    assert sources == ["data:"] * 3
    hostile = json.loads(json.dumps(result).replace('"3"', '"<script>$x$"'))
    page = render_report(hostile, [])
    assert "<script>" not in page
    assert "&lt;script&gt;$x$" in page


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-1] + b"\x55", lambda b: b""]
)
def test_a_damaged_file_is_noticed(tmp_path, unbroken, damage):
    file = tmp_path / "model.safetensors"
    file.write_bytes(damage((unbroken[0] / file.name).read_bytes()))
    with pytest.raises(UserError, match="damaged"):
        storage.load(file, ModelHeader)


def test_a_file_from_a_newer_release_is_refused(monkeypatch, unbroken):
    monkeypatch.setattr(storage.files, "FORMAT", 0)
    with pytest.raises(UserError, match="newer FedRNC"):
        storage.load(unbroken[0] / "model.safetensors", ModelHeader)
