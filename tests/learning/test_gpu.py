"""The GPU path, on generated pictures and the test grid.

Each test also runs on a stand-in, the CPU in mixed precision, so that the tolerances
and the tests themselves are tried on every machine.
"""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fedrnc.learning import adapting, models, training
from fedrnc.learning.backbones import adapter, feature_pass, pretrained
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.predict import Model
from fedrnc.settings.architecture import FEATURE_LENGTH, Architecture
from fedrnc.settings.sections import Train
from tests import farm
from tests.backbones import design_of, save_dinov2, save_vit
from tests.grid import ONE_TASK, STATIC, run
from tests.pictures import mixed_shapes, put

LOSS_TOLERANCE, UPDATE_TOLERANCE = 0.01, 0.1  # relative, over a round of two steps
ACCURACY_TOLERANCE = 5  # points, at the end of a run
LEAST_COSINE = 0.99
READS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "isin", "bincount"}
READS |= {"new_tensor", "__bool__", "__int__", "__float__", "masked_select"}
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(training, "has_bfloat16", lambda _: True)
    return request.param


def patterns(count, classes=6):
    """Noisy images, with a pattern of coarse blocks for each class."""
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    blocks = rng.integers(60, 196, (classes, 2, 2, 3)).repeat(8, 1).repeat(8, 2)
    noise = rng.integers(-60, 60, (count, 16, 16, 3))
    return (blocks[labels] + noise).astype(np.uint8), labels


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("patterns")
    for row, (image, label) in enumerate(zip(*patterns(600), strict=True)):
        part = "test" if row < 120 else "train"
        put(root / part / f"class-{label}" / f"{row}.png", Image.fromarray(image))
    return {"data.path": str(root)}


class NoReads(TorchFunctionMode):
    """Refuses the calls that would make the host wait for a GPU."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        indexing = function.__name__ in ("__getitem__", "__setitem__")
        parts = tree_leaves(arguments[1]) if indexing else []
        masked = any(getattr(part, "dtype", 0) == torch.bool for part in parts)
        copying = function is torch.tensor and "device" in (options or {})
        if function.__name__ in READS or masked or copying:
            raise RuntimeError(f"{function.__name__} is a synchronizing operation")
        return function(*arguments, **options or {})


@contextmanager
def no_waiting(device):
    if device == "cpu":
        with NoReads():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    "read",
    [
        torch.Tensor.item,
        lambda x: x[:, x[0] > 0],
        lambda x: torch.tensor([1.0], device=x.device),
    ],
)
def test_a_wait_would_be_noticed(device, read):
    values = torch.ones(1, 1, device=device)
    with pytest.raises(RuntimeError, match="synchronizing"), no_waiting(device):
        read(values)


@pytest.mark.parametrize(
    "values",
    [
        *({"method": m} for m in ("ewc", "icarl+fedrnc", "refed", "fedrnc-plus")),
        *({"method": m} for m in ("podnet", "spr", "cnll", "s6", "target", "af-fcl")),
        {"method": "glfc", "glfc.inversion-steps": 2},
        *(STATIC | {"method": m} for m in ONE_TASK),
        STATIC | {"method": "fedclean", "fedclean.learner": "co-teaching"},
    ],
    ids=lambda values: values.get("fedclean.learner", values["method"]),
)
def test_no_step_waits_for_the_device(tmp_path, monkeypatch, pictures, device, values):
    batches, places = training.batches, set()

    def watched(*arguments):
        epoch = batches(*arguments)
        with no_waiting(device):  # the caller's steps happen in here too
            for rows, batch in epoch:
                places.add(batch.device.type)
                yield rows, batch

    monkeypatch.setattr(training, "batches", watched)
    assert run(tmp_path, pictures | values | {"device": device})["left_out"] == {}
    assert places == {device}


@pytest.mark.parametrize("name", ["cnn", "resnet18"])
def test_a_round_matches_the_cpus(device, name):
    architecture, (images, labels) = Architecture(model=name, size=16), patterns(64)
    start = models.grow_head(models.initial_weights(architecture, seed=0), 6)

    def train(device, mixed):
        model, types = models.load_model(architecture, start, device), set()
        model.backbone.register_forward_hook(lambda *call: types.add(call[2].dtype))
        settings = Train.model_validate({"mixed-precision": mixed})
        loss = training.fit(model, images, labels, settings, np.random.default_rng(0))
        end = models.weights_of(model)
        assert all(end[key].dtype == start[key].dtype for key in start)
        moves = [end[key] - start[key] for key, _ in model.named_parameters()]
        return loss, np.concatenate(moves, axis=None), types

    exact_loss, exact_update, full = train("cpu", mixed=False)
    loss, update, types = train(device, mixed=True)
    halves = training.has_bfloat16(torch.device(device))
    assert (full, types) == ({torch.float32}, {torch.bfloat16} if halves else full)
    assert loss == pytest.approx(exact_loss, rel=LOSS_TOLERANCE)
    error = np.linalg.norm(update - exact_update) / np.linalg.norm(exact_update)
    assert error < UPDATE_TOLERANCE


@pytest.mark.parametrize("save", [save_dinov2, save_vit])
def test_frozen_features_match_the_cpus(tmp_path, monkeypatch, device, save):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    name, (images, _) = save(tmp_path / "model"), patterns(300)
    spec = pretrained.open_backbone(name, 32).spec
    architecture = Architecture(model=name, size=16, pretrained=spec, frozen=True)
    exact = inputs_for(architecture, images, "cpu")
    found = inputs_for(
        architecture.model_copy(update={"precision": "bfloat16"}), images, device
    )
    assert (found != exact).any()
    assert (found * exact).sum(1).min() / FEATURE_LENGTH**2 > LEAST_COSINE


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_whole_pictures_features_match_the_cpus(tmp_path, device, precision):
    name = save_dinov2(tmp_path, patch_size=14, image_size=70, num_hidden_layers=4)
    architecture, images = (
        design_of(name, **{"model.precision": precision}),
        mixed_shapes(),
    )
    exact = feature_pass.FeaturePass(
        architecture, architecture.pretrained, "cpu", "float32"
    )(images)
    found = (way := feature_pass.FeaturePass.of(architecture, device))(images)
    assert (found * exact).sum(1).min() / FEATURE_LENGTH**2 > LEAST_COSINE
    assert np.array_equal(found, np.concatenate([way(one[None]) for one in images]))


def test_an_adapters_steps_wait_for_nothing_and_match_the_cpus(adaptable, device):
    images, labels = patterns(16)
    values = adaptable | {"data.size": 16, "data.crop": 0, "model.size": 64}
    soft, rows = 0.88 * np.eye(6)[labels] + 0.02, np.arange(16)

    def batches(device):
        with no_waiting(device):  # the caller's steps happen in here too
            yield from ((part, soft[part]) for part in np.split(rows, 2))

    def train(device, precision):
        design = design_of(
            values["model.name"], **values, **{"model.precision": precision}
        )
        rng, outputs = np.random.default_rng(0), inputs_for(design, images, device)
        start = adapter.unchanged(design, 4, rng)
        start |= {"head.weight": rng.normal(0, 0.1, (6, 64)), "head.bias": np.zeros(6)}
        tuner = adapting.Tuner.of(design, start, outputs.__getitem__, device)
        before = tuner.features(rows)
        _, loss = tuner.train(start, batches(device), np.zeros(6), 0.003, rng)
        return loss, tuner.features(rows) - before

    exact_loss, exact_change = train("cpu", "float32")
    loss, change = train(device, "bfloat16")
    assert loss == pytest.approx(exact_loss, rel=LOSS_TOLERANCE)
    error = np.linalg.norm(change - exact_change) / np.linalg.norm(exact_change)
    assert 0 < error < UPDATE_TOLERANCE
    assert np.array_equal(train(device, "bfloat16")[1], change)  # as a resume needs


def test_an_adapted_run_gives_a_model_for_any_device(tmp_path, adaptable, device):
    farm.first_task(tmp_path / "sites", farm.patchwork)
    values = {"device": device, "model.precision": "bfloat16", "data.hold-out": 0}
    values |= {"fedrnc.min-samples": 3}  # so that a fifth of a site makes a test
    values |= {"fedrnc-sums.exchanges": 8, "fedrnc-adapted.rounds": 2}
    result = farm.train(tmp_path, adaptable | values)
    assert result["devices"] == {f"{device} in bfloat16": 2}
    assert result["adapter"]["tested_on"]
    pictures = [farm.patchwork(colour, 99) for colour in ("red", "blue")]
    for place in {"cpu", device}:
        found = Model(tmp_path / "run", device=place).predict(pictures)
        assert [one.label.lower() for one in found] == ["red", "blue"]


def test_a_run_matches_the_cpus(tmp_path, pictures, device):
    values = pictures | {"train.rounds": 8, "noise.rate": 0.2, "method": "replay"}
    exact = run(tmp_path / "cpu", values | {"train.mixed-precision": False})
    result = run(tmp_path / "device", values | {"device": device})
    assert result["weights_sha256"] != exact["weights_sha256"]
    assert exact["accuracy"] > 90
    assert result["accuracy"] == pytest.approx(
        exact["accuracy"], abs=ACCURACY_TOLERANCE
    )
