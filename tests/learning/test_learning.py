import numpy as np
import pytest
import torch

from fedrnc.base.errors import UserError
from fedrnc.learning import contrastive, devices, models, training
from fedrnc.learning.augment import random_views, take_views
from fedrnc.learning.devices import choose_device
from fedrnc.learning.sgd import SGD
from fedrnc.maths.head import weights_sha256
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Train
from tests.by_hand import HandSite, head


def new_model(name="cnn", size=16):
    weights = models.grow_head(
        models.initial_weights(Architecture(model=name, size=size), seed=0), 2
    )
    return models.load_model(Architecture(model=name, size=size), weights, "cpu")


def dark_and_light(count, size=16):
    labels = np.arange(count) % 2
    images = np.random.default_rng(0).integers(0, 128, (count, size, size, 3))
    return (images + 127 * labels[:, None, None, None]).astype(np.uint8), labels


def digest(model):
    return weights_sha256(models.weights_of(model))


def test_training_learns():
    model, (images, labels) = new_model(), dark_and_light(64)
    training.fit(model, images, labels, Train(epochs=15), np.random.default_rng(0))
    assert training.logits(model, images).argmax(axis=1).tolist() == labels.tolist()


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_our_sgd_steps_as_pytorchs_plain_one(momentum):
    ours, theirs, train = new_model(), new_model(), Train(momentum=momentum)
    images, labels = map(torch.from_numpy, dark_and_light(8))
    sgd = SGD(ours, train)
    plain = torch.optim.SGD(
        theirs.parameters(), train.lr, momentum, weight_decay=train.weight_decay
    )
    for _ in range(3):
        training.descend(sgd, torch.nn.functional.cross_entropy(ours(images), labels))
        plain.zero_grad()
        torch.nn.functional.cross_entropy(theirs(images), labels).backward()
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", ["cnn", "resnet18", "resnet18-gn"])
@pytest.mark.parametrize("count", [0, 1, 2, 31, 33])
def test_any_number_of_samples_trains(name, count):
    model, (images, labels) = new_model(name), dark_and_light(count)
    before = digest(model)
    loss = training.fit(model, images, labels, Train(), np.random.default_rng(0))
    assert (loss is None) == (digest(model) == before) == (count == 0)
    assert training.losses(model, images, labels).shape == (count,)


@pytest.mark.parametrize(
    ("name", "size"), [("cnn", 28), ("cnn", 100), ("resnet18", 64)]
)
def test_extracting_features_changes_no_statistic(name, size):
    model = new_model(name, size).train()
    before = digest(model)
    features = training.features(model, dark_and_light(3, size)[0])
    assert features.shape == (3, model.head.in_features)
    assert digest(model) == before


def test_the_head_grows_without_moving_old_rows():
    old = {
        "head.weight": np.ones((1, 2), np.float32),
        "head.bias": np.ones(1, np.float32),
    }
    grown = models.grow_head(old, 3)
    assert grown["head.weight"].tolist() == [[1, 1], [0, 0], [0, 0]]
    assert grown["head.bias"].tolist() == [1, 0, 0]


def test_a_view_shifts_and_mirrors_one_image():
    images = torch.arange(18, dtype=torch.uint8).view(2, 3, 3, 1)
    views = torch.tensor([[[1, 2, 2], [2, 1, 0]]])
    batch = take_views(images, torch.tensor([1]), views)
    assert batch[0, :, :, 0].tolist() == [[14, 13, 12], [17, 16, 15], [17, 16, 15]]


@pytest.mark.parametrize(
    ("shift", "flip", "kinds"), [(0, False, 1), (1, False, 9), (1, True, 18)]
)
def test_each_image_gets_a_view_of_its_own(shift, flip, kinds):
    views = random_views(500, 8, shift, flip, np.random.default_rng(0))
    assert len(views.unique(dim=0)) == kinds


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"),
    [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")],
)
def test_auto_takes_the_best_device(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "_compute_on", lambda _: None)
    assert choose_device("auto") == chosen


def test_a_gpu_that_this_build_cannot_run_is_passed_over(monkeypatch, caplog):
    def fail(device):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_compute_on", fail)
    assert choose_device("auto") == "cpu"
    assert "no kernel image is available); install a build" in caplog.text
    with pytest.raises(UserError, match="no kernel image"):
        choose_device("cuda")


def test_a_full_gpu_is_still_chosen(monkeypatch):
    def fail(device):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_compute_on", fail)
    assert choose_device("auto") == "cuda"


@pytest.mark.parametrize(("like", "plain"), [("mps", True), ("cpu", False)])
def test_batch_norm_sees_no_channels_last_on_mps(monkeypatch, like, plain):
    layout, seen = devices.layout_on(torch.device(like)), set()
    monkeypatch.setattr(models, "layout_on", lambda _: layout)
    architecture = Architecture(model="cnn", size=16)
    weights = models.grow_head(models.initial_weights(architecture, seed=0), 2)
    model = models.load_model(architecture, weights, "cpu")
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda _, x: seen.add(x[0].is_contiguous()))
    training.logits(model, dark_and_light(3)[0])
    assert seen == {plain}


def test_a_missing_device_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="no cuda device"):
        choose_device("cuda")


@pytest.mark.parametrize("adjust", [False, True])
def test_logit_adjustment_spares_a_class_that_the_site_lacks(adjust):
    weights = models.grow_head(
        models.initial_weights(Architecture(model="cnn", size=16), seed=0), 3
    )
    model = models.load_model(Architecture(model="cnn", size=16), weights, "cpu")
    train = Train.model_validate({"logit-adjust": adjust, "lr": 0.3})
    training.fit(model, *dark_and_light(3), train, np.random.default_rng(0))
    # One step from zero logits, on labels 0, 1, 0: the bias moves by lr (share - p).
    # Adjusted, p is (3, 2, 1) / 6 and not a third each.
    expected = [0.05, 0, -0.05] if adjust else [0.1, 0, -0.1]
    assert model.head.bias.tolist() == pytest.approx(expected, abs=1e-6)


def test_convolutions_on_cuda_repeat_and_are_truly_float32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_compute_on", lambda _: None)
    with torch.backends.cudnn.flags(benchmark=True, allow_tf32=True):
        choose_device("auto")
        cudnn = torch.backends.cudnn
        assert cudnn.deterministic and not (cudnn.benchmark or cudnn.allow_tf32)


def test_a_site_puts_no_float64_on_its_device():
    site = HandSite([[1]], [0], head([[0], [0]]))
    types = [site.tensor(np.zeros(1, kind)).dtype for kind in (float, int, bool)]
    assert types == [torch.float32, torch.int64, torch.bool]


def test_a_warp_repeats_the_border_with_the_padding_that_every_device_has(monkeypatch):
    def warp(pixels, grid, padding_mode="zeros", **options):
        assert padding_mode == "zeros"
        return grid_sample(pixels, grid, **options)

    grid_sample = contrastive.grid_sample
    monkeypatch.setattr(contrastive, "grid_sample", warp)
    views = contrastive.distorted(
        torch.full((8, 16, 16, 3), 99), np.random.default_rng(0)
    )
    assert torch.allclose(views, views[:, 8:9, 8:9], atol=0.01)
