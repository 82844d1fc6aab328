"""Frozen features at each precision, on a small DINOv2 that is made here."""

import shutil
import threading

import numpy as np
import pytest
import torch
import transformers
from filelock import FileLock
from PIL import Image
from safetensors.torch import save_file

from fedrnc.base.caches import feature_files
from fedrnc.base.errors import UserError
from fedrnc.base.folders import cache_folder
from fedrnc.data_prep.own import image_cache
from fedrnc.learning.backbones import (
    dinov2,
    feature_cache,
    feature_pass,
    int8,
    pretrained,
)
from fedrnc.learning.backbones.feature_pass import FeaturePass, precision_on
from fedrnc.learning.models import scaled
from fedrnc.predict import Model
from fedrnc.settings.architecture import Architecture
from tests import farm
from tests.backbones import save_dinov2
from tests.grid import run
from tests.programs import imports

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 16, 16, 3), np.uint8)
X86 = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="not x86"
)
INT8 = pytest.param("int8", marks=X86)


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    return save_dinov2(tmp_path_factory.mktemp("dino"))


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(1)


def design_of(name, precision="float32", size=24, **changes):
    spec = pretrained.open_backbone(name, size).spec.model_copy(update=changes)
    return Architecture(
        model=name, size=16, pretrained=spec, frozen=True, precision=precision
    )


@torch.no_grad()
def librarys(name, size=24):
    return pretrained.open_backbone(name, size)(scaled(torch.tensor(IMAGES))).numpy()


@pytest.mark.parametrize("size", [16, 28, 32, 48])
def test_our_dinov2_is_the_librarys(dino, size):
    way = FeaturePass.of(design_of(dino, size=size), "cpu")
    assert way(IMAGES) == pytest.approx(librarys(dino, size), abs=1e-4)
    assert isinstance(feature_pass._network(way), dinov2.Dinov2)


@pytest.mark.parametrize("precision", ["bfloat16", INT8])
def test_a_cheaper_feature_is_nearer_its_own_image_than_any_other(dino, precision):
    exact, cheap = librarys(dino), FeaturePass.of(design_of(dino, precision), "cpu")
    errors = np.linalg.norm(cheap(IMAGES) - exact, axis=1)
    apart = np.linalg.norm(exact[1:] - exact[:-1], axis=1)
    assert 1e-3 < errors.max() < apart.min() / 4


def test_any_backbone_can_run_in_bfloat16(vit):
    cheap = FeaturePass.of(design_of(vit, "bfloat16"), "cpu")(IMAGES)
    assert cheap.dtype == np.float32
    assert 1e-3 < np.abs(cheap - librarys(vit)).max() < 0.5


@pytest.mark.parametrize("precision", ["float32", "bfloat16", INT8])
def test_a_feature_depends_on_neither_its_batch_nor_the_cores(
    dino, monkeypatch, precision
):
    way = FeaturePass.of(design_of(dino, precision), "cpu")
    monkeypatch.setattr(feature_pass, "count_cores", lambda: 1)
    alone = way(IMAGES)
    monkeypatch.setattr(feature_pass, "count_cores", lambda: 3)
    torch.set_num_threads(2)
    assert (way(IMAGES[::-1])[::-1] == alone).all()
    assert (way(IMAGES[5:6]) == alone[5]).all()
    assert torch.get_num_threads() == 2


def test_weights_that_transformers_would_not_load_are_left_alone(tmp_path, dino):
    folder = shutil.copytree(dino, tmp_path / "copy")
    for name in ("model.fp16.safetensors", "model_old.safetensors"):
        save_file({"layernorm.bias": torch.ones(64)}, folder / name)
    found = FeaturePass.of(design_of(str(folder)), "cpu")(IMAGES)
    assert found == pytest.approx(librarys(dino), abs=1e-4)


def test_a_machine_without_int8_takes_what_it_has(dino):
    assert precision_on(design_of(dino, "int8"), "mps") == "float32"


def test_a_pass_takes_the_cores_that_no_other_holds(dino, monkeypatch):
    monkeypatch.setattr(feature_pass, "count_cores", lambda: 3)
    together = threading.Barrier(3, timeout=20)

    def waiting(pixels):
        together.wait()  # which fails unless three batches are under way at once
        return scaled(pixels)

    monkeypatch.setattr(feature_pass, "scaled", waiting)
    FeaturePass.of(design_of(dino), "cpu")(IMAGES)
    with FileLock(cache_folder() / "locks/core-1"), feature_pass._free_cores(9) as free:
        assert free == 2


@X86
def test_the_largest_integers_do_not_overflow():
    weight, rows = torch.ones(16, 64), torch.ones(2, 64)
    weight[8:, ::2], rows[:, 0] = -1, 0
    found = int8.Linear(weight, torch.zeros(16))(rows)
    assert torch.allclose(found, rows @ weight.T, rtol=0.01)


def test_the_rotation_commutes_with_a_layer_norm():
    rows, turn = torch.randn(3, 32) + 5, int8.rotation(32)
    norm = torch.nn.LayerNorm(32)
    assert torch.allclose(norm(rows @ turn), norm(rows) @ turn, atol=1e-4)
    assert turn.abs().max() < 0.8


@X86
@pytest.mark.parametrize(
    ("halves", "width", "chosen"),
    [(True, 384, "bfloat16"), (False, 384, "int8"), (False, 768, "float32")],
)
def test_auto_takes_what_the_cpu_is_good_at(dino, monkeypatch, halves, width, chosen):
    monkeypatch.setattr(feature_pass, "_cpu_has_bfloat16", lambda: halves)
    assert precision_on(design_of(dino, "auto", width=width), "cpu") == chosen


def test_int8_is_refused_for_another_family(tmp_path, vit):
    with pytest.raises(UserError, match="int8 is for DINOv2"):
        run(tmp_path / "run", {"model.name": vit, "model.precision": "int8"})


def test_each_way_has_a_cache_of_its_own(dino):
    designs = [design_of(dino), design_of(dino, "bfloat16")]
    designs += [design_of(dino, mean=(0, 0, 0)), design_of(dino, format_1=True)]
    for architecture in designs:
        found = feature_cache.inputs_for(architecture, IMAGES, "cpu")
        assert (found == FeaturePass.of(architecture, "cpu")(IMAGES)).all()
    names = {file.name for file in feature_files()}
    assert len(names) == 4
    assert f"features-1-{designs[0].pretrained.digest}.sqlite" in names
    assert FeaturePass.of(designs[0], "cuda").name.endswith("-cuda-float32")


def test_a_result_says_how_its_features_were_made(tmp_path, dino):
    values = {"model.name": dino, "model.precision": "bfloat16", "tasks": 1}
    assert run(tmp_path / "run", values)["devices"] == {"cpu in bfloat16": 3}


def test_features_are_computed_while_files_are_decoded(tmp_path, dino, monkeypatch):
    computing, decoded = threading.Event(), []
    read, compute = image_cache.read_image, FeaturePass.__call__

    def reading(*arguments):
        decoded.append(len(decoded) < 4 or computing.wait(20))
        return read(*arguments)

    monkeypatch.setattr(image_cache, "CHUNK", 4)
    monkeypatch.setattr("fedrnc.learning.backbones.prefetch.FEWEST", 4)
    monkeypatch.setattr(image_cache, "read_image", reading)
    monkeypatch.setattr(
        FeaturePass, "__call__", lambda *a: computing.set() or compute(*a)
    )
    farm.first_task(tmp_path / "sites")
    farm.train(tmp_path, {"model.name": dino})
    assert len(decoded) > 4 and all(decoded)


@torch.no_grad()
@pytest.mark.parametrize("frozen", [True, False])
def test_predicting_with_dinov2_needs_no_transformers(
    tmp_path, dino, monkeypatch, frozen
):
    with torch.enable_grad():
        run(tmp_path / "run", {"model.name": dino, "model.frozen": frozen, "tasks": 1})
    code = "from fedrnc.predict import Model; Model(sys.argv[1])"
    assert transformers.__name__ not in imports(code, tmp_path / "run")
    pictures = [*map(Image.fromarray, IMAGES)]
    ours = Model(tmp_path / "run", device="cpu").probabilities(pictures)
    monkeypatch.setattr(dinov2, "can_run", lambda *_: False)
    theirs = Model(tmp_path / "run", device="cpu").probabilities(pictures)
    assert ours == pytest.approx(theirs, abs=1e-4)
    assert np.ptp(ours, axis=0).max() > 0.01


def test_auto_rounds_no_backbone_for_which_that_is_unmeasured(vit, monkeypatch):
    monkeypatch.setattr(feature_pass, "_cpu_has_bfloat16", lambda: True)
    assert precision_on(design_of(vit, "auto"), "cpu") == "float32"


@pytest.mark.parametrize("kernel", [None, lambda *_: torch.zeros(64, 64)])
def test_a_pytorch_without_its_private_calls_gives_float32(dino, monkeypatch, kernel):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.setattr(int8, "works", int8.works.__wrapped__)
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", kernel, raising=False)
    for asked in ("auto", "int8"):
        assert precision_on(design_of(dino, asked, width=384), "cpu") == "float32"


@pytest.mark.parametrize(
    ("owner", "name", "other"),
    [
        (feature_pass, "ARITHMETIC", 0),
        (feature_pass.kernels, "works", lambda _: None),
        (torch.backends.cpu, "get_cpu_capability", lambda: "another"),
    ],
)
def test_other_arithmetic_has_another_cache(dino, monkeypatch, owner, name, other):
    way = FeaturePass.of(design_of(dino), "cpu")
    before = way.name
    monkeypatch.setattr(owner, name, other)
    assert way.name != before
