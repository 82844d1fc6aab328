"""The continual baselines, in whole runs on the direct grid."""

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark import shards
from fedrnc.predict import Model
from fedrnc.results.export import export
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import values_of
from fedrnc.strategies.catalogue import build_method, phases_of
from fedrnc.strategies.checks import build_settings, check_method, check_phases
from fedrnc.sweep.plan import read_cells
from tests.grid import TINY, DirectGrid, run
from tests.programs import ROOT
from tests.secure import SECURE, assert_close
from tests.strategies.cases import values_for


@pytest.mark.parametrize(
    ("method", "key", "off"),
    [
        ("podnet", "spatial-weight", 0),
        ("spr", "filter", False),
        ("cnll", "filter", False),
        ("cnll", "unlabelled-weight", 0),
        ("s6", "unlabelled-weight", 0),
        ("target", "distill-weight", 0),
        ("fedcbc", "distill-weight", 0),
        ("af-fcl", "replay-weight", 0),
        ("af-fcl", "weigh", False),
    ],
)
def test_turning_the_mechanism_off_changes_the_model(tmp_path, whole, method, key, off):
    without = run(tmp_path, values_for(method) | {f"{method}.{key}": off})
    assert without["weights_sha256"] != whole(method)[1]["weights_sha256"]


@pytest.mark.parametrize("method", ["spr", "s6"])
def test_no_label_trains_the_self_supervised_model(whole, method):
    records = Checkpoint.load(whole(method)[0]).records
    assert not records["weights"]["head.weight"].any()
    assert records["classifier"]["head.weight"].any(axis=1).all()


@pytest.mark.parametrize("method", ["podnet", "fedcbc"])
def test_another_head_predicts_what_was_scored_and_exports(tmp_path, whole, method):
    out, result, _ = whole(method)
    model, (test, _) = (
        Model(out, device="cpu"),
        shards.read_test_shard(out / "data/test"),
    )
    shares = model.probabilities(map(Image.fromarray, test.images))
    labels = test.labels_in(model.classes, loosely=False)
    right = [
        (shares.argmax(1)[labels == c] == c).mean() for c in range(shares.shape[1])
    ]
    assert 100 * np.mean(right) == pytest.approx(result["accuracy"])
    assert result["accuracy"] > 150 / len(right)

    export(out, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1, 5):
        [got] = session.run(["probabilities"], {"images": test.images[:count]})
        assert np.allclose(got, shares[:count], atol=1e-4)


@pytest.mark.parametrize(
    ("method", "fixed"),
    [*((m, True) for m in ("spr", "cnll", "s6", "fedcbc", "af-fcl")), ("spr", False)],
)
def test_a_pretrained_backbone_does_for_five_of_them(tmp_path, frozen, method, fixed):
    result = run(tmp_path, frozen | {"method": method, "model.frozen": fixed})
    assert result["left_out"] == {}
    shares = Model(tmp_path, device="cpu").probabilities([Image.new("RGB", (16, 16))])
    assert shares.shape == (1, len(result["classes"]))
    assert np.ptp(shares) > 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"method": "podnet", "model.name": "a/b"}, "cannot use a pretrained backbone"),
        ({"method": "target", "model.name": "a/b"}, "cannot use a pretrained backbone"),
        ({"method": "target", "model.name": "cnn-gn"}, "batch norms"),
        ({"method": "spr", "buffer.size": 0}, "from its buffer alone"),
        (SECURE | {"method": "fedcbc"}, "needs single sites' records"),
        ({"method": "af-fcl", "privacy.epsilon": 4}, "does not bound"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(values, message):
    with pytest.raises(UserError, match=message):
        check_method(build_settings(values), own_data=False)


@pytest.mark.parametrize("method", ["spr", "target", "af-fcl"])
def test_secure_sums_go_with_steps_at_the_server(tmp_path, method):
    values = {"method": method, "train.rounds": 1}
    plain, secure = run(tmp_path / "a", values), run(tmp_path / "b", values | SECURE)
    assert secure["work"] == plain["work"]
    assert_close(tmp_path / "a", tmp_path / "b", 0.05)


def test_a_run_with_generators_says_so_before_any_site_is_asked(tmp_path, said):
    def stop(message, answer):
        if message.metadata.message_type == "query.hello":
            raise KeyboardInterrupt
        return answer()

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, {"method": "target"}, DirectGrid.simulating(intercept=stop))
    assert "target sends every site images that the server generates" in said()


def test_every_cell_of_the_papers_table_starts(tmp_path):
    """Each passes the checks at full size. Each row then runs, on tiny data."""
    cells = read_cells(ROOT / "benchmarks/paper-table-1.toml", (), tmp_path)
    assert len({(cell.row, cell.column) for cell in cells}) == 15 * 9
    for cell in cells:
        check_method(cell.settings, own_data=False)
        method = build_method(cell.settings, Architecture.of(cell.settings))
        check_phases(cell.settings.method, phases_of(method))

    tiny = TINY | {"tasks": 1, "clients": 1, "model.name": "cnn", "train.epochs": 1}
    tiny |= {"data.name": "digits", "data.path": None}
    tiny |= {"glfc.inversion-steps": 1, "split.samples": 8}
    for number, cell in enumerate({cell.row: cell for cell in cells}.values()):
        values = values_of(cell.settings) | tiny
        result = run(tmp_path / str(number), values, DirectGrid.simulating(1))
        assert (result["config"]["method"], result["left_out"]) == (
            values["method"],
            {},
        )
        assert result["work"] > 0
