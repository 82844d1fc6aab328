"""`fedrnc-adapted`, on pictures whose class no linear head on the backbone can tell."""

import shutil
from contextlib import suppress

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.launch import flower
from fedrnc.predict import Model
from fedrnc.protocol import wire
from fedrnc.protocol.events import listening
from fedrnc.results.export import export
from fedrnc.results.summary import adapter_story
from fedrnc.review.likeness import Likeness
from fedrnc.review.verdicts import StoredSite
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.site.store.predictions import Predictions
from fedrnc.site.store.state import SiteState
from tests import farm
from tests.comparing import compared
from tests.faults import failing
from tests.grid import DirectGrid, request_in, rounds, simulate_directly
from tests.pictures import put
from tests.privacy.sites import train
from tests.secure import SECURE

KINDS = {"yellow": (1, 1, 0), "mixed": (1, -1, 0)}
TINTS = KINDS | {"blue": (0, 0, 1), "none": (0, 0, 0)}


def picture(kind, seed):
    """Noise under fine stripes of a tint, which begin with either sign."""
    rng = np.random.default_rng([seed, [*TINTS].index(kind)])
    pixels = rng.integers(68, 188, (8, 8, 3)).repeat(2, axis=0).repeat(2, axis=1)
    pixels += rng.choice([-30, 30]) * np.resize([1, -1], (16, 1, 1)) * TINTS[kind]
    return Image.fromarray(pixels.astype(np.uint8))


def add(folder, kind, seeds):
    for seed in seeds:
        put(folder / f"{kind}-{seed}.png", picture(kind, seed))


@pytest.fixture(scope="module")
def values(adaptable, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield adaptable | {
            "data.hold-out": 0,
            "fedrnc-sums.exchanges": 8,
            "fedrnc-adapted.rounds": 4,
            "fedrnc-adapted.epochs": 10,
            "fedrnc-adapted.lr": 0.005,
        }


@pytest.fixture(scope="module")
def first(tmp_path_factory, values):
    """A finished run's folder, and its result."""
    folder = tmp_path_factory.mktemp("adapted")
    for site, counts in {"north": (90, 50), "south": (50, 90)}.items():
        for kind, count in zip(KINDS, counts, strict=True):
            start = 100 * (site == "south")
            add(folder / "sites" / site / "1" / kind, kind, range(start, start + count))
    add(folder / "sites/north/1/yellow", "mixed", range(200, 204))
    return folder, farm.train(folder, values)


@pytest.fixture
def again(first, tmp_path, values):
    """A copy of that run in `tmp_path`, and a function that resumes it."""
    shutil.copytree(first[0], tmp_path, dirs_exist_ok=True)

    def resume(more=None):
        before = len(rounds(tmp_path / "run"))
        result = farm.train(tmp_path, values | (more or {}), resume=True)
        return result, {line["phase"] for line in rounds(tmp_path / "run")[before:]}

    return resume


def adapter_of(folder):
    lesson = Checkpoint.load(folder / "run").records["lesson"]
    return np.concatenate([lesson[k].ravel() for k in sorted(lesson) if "adapter" in k])


def accuracy(path, kinds=KINDS):
    pairs = [(kind, picture(kind, s)) for kind in kinds for s in range(1000, 1050)]
    found = Model(path).predict([image for _, image in pairs])
    return 100 * np.mean([p.label == k for p, (k, _) in zip(found, pairs, strict=True)])


def test_it_learns_what_the_frozen_fit_cannot(first, tmp_path, values):
    folder, result = first
    shutil.copytree(folder / "sites", tmp_path / "sites")
    farm.train(tmp_path, values | {"method": "fedrnc-sums", "model.adapt": 0})
    assert accuracy(folder / "run") > max(90, accuracy(tmp_path / "run") + 10)
    assert "keeps the adapter" in adapter_story(result)
    assert "trained further" in (folder / "run/model.card.md").read_text()


def test_only_images_that_it_never_saw_test_it(first):
    folder, result = first
    states = [SiteState.load(site) for site in (folder / "run/sites").iterdir()]
    untaught = sum(len(s.samples) - len(s.stored["lesson"]["taught"]) for s in states)
    assert result["basis"]["images"] == result["adapter"]["tested_on"] == untaught < 90


def test_labels_learned_by_heart_raise_no_figure(tmp_path, values):
    """The labels say nothing about these images, and long training learns them all."""
    for site, start in {"north": 0, "south": 100}.items():
        for label, seeds in {"a": range(40), "b": range(40, 80)}.items():
            add(tmp_path / "sites" / site / "1" / label, "none", np.add(seeds, start))
    values = values | {"fedrnc-sums.mend": False, "fedrnc-adapted.epochs": 30}
    result = farm.train(tmp_path, values)
    losses = [one["loss"] for one in rounds(tmp_path / "run") if one["loss"]]
    assert losses[-1] < 0.4
    assert "goes without the adapter" in adapter_story(result)
    assert (result["accuracy"] or 0) < 62
    assert {*Checkpoint.load(tmp_path / "run").records["classifier"]} == {
        "head.weight",
        "head.bias",
    }


def test_a_kept_adapter_has_no_say_on_the_labels_that_taught_it(
    first, tmp_path, values
):
    shutil.copytree(first[0] / "sites", tmp_path / "sites")
    farm.train(
        tmp_path, values | {"fedrnc-adapted.lr": 1e-9, "fedrnc-adapted.rounds": 1}
    )
    ours, others = (SiteState.load(f / "run/sites/north") for f in (first[0], tmp_path))
    taught = ours.stored["blend"]["taught"]
    assert np.allclose(ours.ledger.score[taught], others.ledger.score[taught])
    assert not np.allclose(ours.ledger.score[~taught], others.ledger.score[~taught])


def test_every_copy_of_the_model_agrees(first, tmp_path):
    run = first[0] / "run"
    images = [picture(kind, 999) for kind in KINDS]
    expected = Model(run).probabilities(images)
    export(run / "sites/north", tmp_path / "site.safetensors")
    for path in (run / "sites/north", tmp_path / "site.safetensors"):
        assert np.allclose(Model(path).probabilities(images), expected, atol=1e-5)
    export(run, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(["probabilities"], {"images": np.stack(images)})[0]
    assert np.allclose(found, expected, atol=1e-4)


def test_the_review_compares_features_and_not_tokens(first):
    likeness = Likeness(StoredSite(first[0] / "run/sites/north"), {})
    assert likeness.compressed([0, 1], 10**6).shape[1] <= 64


def test_a_new_class_and_a_decision_cost_only_a_head(first, tmp_path, again):
    add(tmp_path / "sites/south/1/blue", "blue", range(40))
    farm.move(tmp_path / "sites/north/1", "yellow/mixed-201.png", "mixed/mixed-201.png")
    farm.decide(
        tmp_path,
        tmp_path / "run/sites/north",
        ["1/yellow/mixed-200.png,retype,mixed"],
    )
    result, phases = again()
    assert "adapted-moments" in phases and "adapting" not in phases
    assert np.array_equal(adapter_of(tmp_path), adapter_of(first[0]))
    assert result["adapter"]["tested_on"] == first[1]["adapter"]["tested_on"] + 40
    assert "blue" in Model(tmp_path / "run").classes


def test_a_model_is_known_to_have_seen_what_was_excluded_since(tmp_path, again):
    north = tmp_path / "run/sites/north"
    farm.decide(tmp_path, north, ["1/yellow/yellow-3.png,exclude,"])
    result, _ = again()
    assert result["adapter"]["kept"]
    assert Predictions.load(north).models[result["weights_sha256"]]["trained"].all()


def test_with_one_class_left_no_adapter_remains(tmp_path, again):
    for site in ("north", "south"):
        shutil.rmtree(tmp_path / "sites" / site / "1/mixed")
    again()
    assert not Checkpoint.load(tmp_path / "run").records.get("lesson")


def test_sites_with_next_to_nothing_send_no_single_image_s_value(tmp_path, values):
    add(tmp_path / "sites/north/1/yellow", "yellow", range(20))
    add(tmp_path / "sites/north/1/mixed", "mixed", range(20))
    add(tmp_path / "sites/south/1/mixed", "mixed", [50, 51])
    sent = []

    def listen(message, answer):
        reply, order = answer(), request_in(message)
        sent.append((order and order.phase, reply.content.array_records))
        return reply

    grid = DirectGrid.simulating(2, intercept=listen)
    farm.train(tmp_path, values | {"fedrnc.min-samples": 3}, grid)
    for phase, name in {"adapting": "adapter", "blends": "blends"}.items():
        north, south = [wire.unpacked(one[name]) for at, one in sent if at == phase][
            -2:
        ]
        south.pop("weight", None)
        assert any(a.any() for a in north.values())
        assert not any(a.any() for a in south.values())


@pytest.mark.parametrize("gone", ["file", "site"])
def test_what_is_gone_leaves_nothing_in_the_adapter(
    first, tmp_path, again, values, gone
):
    """The adapter is that of a run which never had it."""
    if gone == "file":
        (tmp_path / "sites/north/1/yellow/yellow-3.png").unlink()
        again()
    else:
        shutil.rmtree(tmp_path / "sites/north")
        again({"federation.forget": "north"})
    shutil.copytree(tmp_path / "sites", tmp_path / "new/sites")
    farm.train(tmp_path / "new", values)
    assert np.array_equal(adapter_of(tmp_path), adapter_of(tmp_path / "new"))
    assert not np.array_equal(adapter_of(tmp_path), adapter_of(first[0]))


def test_a_site_that_leaves_while_adapting_leaves_nothing_in_it(
    first, tmp_path, values
):
    def has_left(message):
        if request := request_in(message):
            seen.add((request.phase, request.round))
        return ("adapting", 1) in seen

    shutil.copytree(first[0] / "sites", tmp_path / "sites")
    for kind in KINDS:
        add(tmp_path / "sites/west/1" / kind, kind, range(300, 330))
    west, seen = [*DirectGrid.simulating(3).nodes][2], set()
    lenient = {"federation.quorum": 0.6, "federation.patience": 0}
    result = farm.train(tmp_path, values | lenient, failing({west}, has_left))
    assert "without the images of west" in result["warnings"][0]
    assert np.array_equal(adapter_of(tmp_path), adapter_of(first[0]))


@pytest.mark.repeats
def test_stopped_in_each_of_its_rounds_it_gives_the_same_model(first, tmp_path, values):
    shutil.copytree(first[0] / "sites", tmp_path / "sites")
    seen, result = set(), None

    def stop_once(message, answer):
        reply, order = answer(), request_in(message)
        if order and order.step > 6 and order.step not in seen:
            seen.add(order.step)
            raise KeyboardInterrupt
        return reply

    while not result:
        with suppress(KeyboardInterrupt):
            grid = DirectGrid.simulating(2, intercept=stop_once)
            result = farm.train(tmp_path, values, grid, resume=bool(seen))
    assert len(seen) > 8 and result["weights_sha256"] == first[1]["weights_sha256"]


def test_with_secure_sums_it_learns_as_much_and_says_how_long(first, tmp_path, values):
    shutil.copytree(first[0] / "sites", tmp_path / "sites")
    with listening((events := []).append):
        result = farm.train(tmp_path, values | SECURE)
    told = [*map(str, events)]
    before = told[: next(i for i, text in enumerate(told) if "adapting 1/4" in text)]
    assert any("will take the slowest site about" in text for text in before)
    assert "secure sums, so" in result["protection"] and result["adapter"]["kept"]
    assert abs(accuracy(tmp_path / "run") - accuracy(first[0] / "run")) < 5


def test_sites_under_a_policy_adapt_too(first, tmp_path, values):
    """Such a site describes the backbone for itself, as every deployed one does."""
    policy = tmp_path / "policy.toml"
    policy.write_text(f"secure-sum = false\nbackbones = ['{values['model.name']}']")
    nodes = {
        node: {
            "site": name,
            "data": str(first[0] / "sites" / name),
            "state": str(tmp_path / name),
            "policy": str(policy),
        }
        for node, name in enumerate(["north", "south"], 1)
    }
    values = values | {"fedrnc.min-samples": 3}
    train(tmp_path / "run", values, DirectGrid(nodes))
    assert accuracy(tmp_path / "run") == accuracy(tmp_path / "north") > 90


def test_a_comparison_finds_its_gain_on_the_images_that_it_never_saw(
    first, tmp_path, values, monkeypatch
):
    monkeypatch.setattr(flower, "simulate", simulate_directly)
    values = values | {"data.size": 16, "data.sites": first[0] / "sites"}
    verdict = compared(values, "method=fedrnc-sums model.adapt=0", out=tmp_path)
    adapted, frozen = verdict["candidates"]
    assert verdict["choice"] == adapted["name"] and adapted["name"].endswith("adapted")
    assert adapted["gain"] > 5 and adapted["images"] < frozen["images"] / 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"privacy.epsilon": 4}, "privacy.epsilon: fedrnc-adapted does not bound"),
        ({"model.adapt": 0}, "model.adapt: fedrnc-adapted needs it"),
        ({"model.adapt": 3}, "below the model's 3 blocks"),
        ({"method": "fedrnc-sums"}, "model.adapt: fedrnc-sums trains no adapter"),
        ({"fedrnc-sums.exchanges": 7}, "needs at least 8"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(tmp_path, values, change, message):
    farm.first_task(tmp_path / "sites")
    with pytest.raises(UserError, match=message):
        farm.train(tmp_path, values | change)
