"""A user's own method, by import path."""

import re
import sys
from itertools import chain

import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.shards import Shard
from fedrnc.methods import Replay
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.runs.plugins import look_for_plugins, stage_plugins
from fedrnc.settings.values import read_values
from fedrnc.strategies.catalogue import classes_of
from fedrnc.strategies.checks import build_settings
from tests.grid import run, run_with_stops, states
from tests.plugins import COUNTING, EXAMPLE


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    names = []

    def module(path, text):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
        names.extend([path.removesuffix(".py").replace("/", "."), path.split("/")[0]])
        look_for_plugins([tmp_path])

    yield module
    for name in names:
        sys.modules.pop(name, None)


def test_the_pages_method_runs_and_keeps_better_labels_than_chance(write, tmp_path):
    assert len(EXAMPLE.splitlines()) < 60
    write("sure.py", EXAMPLE)
    values = {"method": "sure:Sure", "train.rounds": 6, "buffer.size": 12}
    results = [
        run(tmp_path / "a", values),
        run(tmp_path / "b", values | {"plugin.smoothing": 0.3}),
        run(tmp_path / "c", values | {"method": "sure:Sure+fedrnc"}),
    ]
    assert len({result["weights_sha256"] for result in results}) == 3
    assert results[2]["labels"]["caught"] > 0
    right = []
    for state in states(tmp_path / "a"):
        truth = [*chain(*Shard(tmp_path / "a/data" / state.header.site).truth())]
        for row in state.ledger.clean:
            right.append(truth[row] == state.header.classes[state.ledger.label[row]])
    assert len(right) == 3 * 12
    assert sum(right) > 0.7 * len(right)  # of all labels, 60% are


def test_a_denoiser_of_ones_own_goes_with_any_learner(write, tmp_path):
    write(
        "halve.py",
        "from fedrnc.methods import Denoiser\n"
        "class Halve(Denoiser):\n"
        "    def denoising(self): return [self.learner.training('train', 1)]\n"
        "    def begin_task(self, site, rows): site.ledger.doubt(rows[1::2])\n",
    )
    assert classes_of("halve:Halve")[0] is Replay
    labels = run(tmp_path / "run", {"method": "iCaRL + halve:Halve"})["labels"]
    assert (labels["seen"], labels["trusted"]) == (6 * 67, 6 * 34)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def remember(self, site, size): return site.ledger.clean", "buffer.size"),
        ("def after(self): return [self.training('train', 1)]", "have one name"),
    ],
)
def test_a_plugin_is_held_to_the_rules(write, tmp_path, body, message):
    write("rogue.py", f"from fedrnc.methods import Replay\nclass R(Replay):\n  {body}")
    with pytest.raises(UserError, match=message):
        run(tmp_path / "run", {"method": "rogue:R"})


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("absent:Thing", "cannot be imported (ModuleNotFoundError"),
        ("mine.py:Half", "write MODULE:CLASS"),
        ("mine:Absent", "cannot be imported (AttributeError"),
        ("mine:np", "is not a subclass of Learner or Denoiser"),
        ("mine:Half", "mine:Half must define remember"),
    ],
)
def test_a_bad_plugin_is_named(write, method, message):
    write("mine.py", EXAMPLE + "\nclass Half(Learner): pass\n")
    with pytest.raises(UserError, match=re.escape(message)):
        classes_of(method)


def test_a_plugins_settings_are_typed_as_toml_spells_them():
    pairs = ["plugin.a=1", "plugin.b=0.5", "plugin.c=true", "plugin.long_name=word"]
    found = build_settings(read_values(None, pairs)).plugin
    assert found == {"a": 1, "b": 0.5, "c": True, "long-name": "word"}


def test_a_file_or_a_packages_python_files_are_staged(write, tmp_path):
    write("single.py", EXAMPLE)
    write("several/inner.py", EXAMPLE)
    (tmp_path / "several" / "secret.json").write_text("{}")
    (app := tmp_path / "app").mkdir()
    stage_plugins(["single:Sure+fedrnc", "several.inner:Sure", "numpy:X"], app)
    files = {str(f.relative_to(app)) for f in app.rglob("*") if f.is_file()}
    assert files == {"single.py", "several/inner.py"}


@pytest.mark.parametrize("path", ["test_mine.py", "lib/mine.py", "pack/mine_test.py"])
def test_a_plugin_that_flower_would_drop_is_refused(write, command, tmp_path, path):
    write(path, EXAMPLE)
    module = path.removesuffix(".py").replace("/", ".")
    message = command(f"run demo --set method={module}:Sure --out run")
    assert f"{path} cannot reach the sites" in message
    assert not (tmp_path / "run").exists()


def test_an_unused_file_that_flower_drops_is_only_named(write, tmp_path):
    write("tested/inner.py", EXAMPLE)
    write("tested/test_inner.py", "")
    classes_of("tested.inner:Sure")
    [warning] = stage_plugins(["tested.inner:Sure"], tmp_path / "app")
    assert warning.startswith("tested/test_inner.py will not reach the sites")


def test_the_pages_phase_gives_the_method_a_total(write, tmp_path):
    write("counting.py", COUNTING)
    run(tmp_path / "run", {"method": "counting:Counting", "tasks": 1})
    assert Checkpoint.load(tmp_path / "run").records["counts"]["all"].sum() == 3 * 67


BARE = "from fedrnc.methods import Replay\nclass Bare(Replay): pass"


@pytest.mark.parametrize(
    ("method", "pair", "message"),
    [
        ("sure:Sure", "smothing=0.2", "no such setting; did you mean plugin.smoothing"),
        ("sure:Sure+fedrnc", "xyz=1", "plugin.xyz: no such setting"),
        ("sure:Sure", "smoothing=2", "plugin.smoothing: 2 is not valid; it should be"),
        ("sure:Sure", "smoothing=much", "it should be a valid number"),
    ],
)
def test_a_plugins_bad_setting_is_named(write, command, method, pair, message):
    write("sure.py", EXAMPLE)
    assert message in command(f"run demo --set method={method} --set plugin.{pair}")


@pytest.mark.parametrize("method", ["bare:Bare", "replay"])
def test_a_setting_that_may_be_anothers_is_only_named(write, tmp_path, said, method):
    write("bare.py", BARE)
    run(tmp_path / "run", {"method": method, "tasks": 1, "plugin.smoothing": 0.2})
    assert "warning: plugin.smoothing is set, but no method" in said()


def test_a_plugins_defaults_are_stored_with_the_run(write):
    write("sure.py", EXAMPLE)
    assert build_settings({"method": "sure:Sure"}).plugin == {"smoothing": 0.1}


HOOKS = """
import numpy as np
import torch
from dataclasses import replace
from fedrnc.methods import *

class Bare(Replay):
    def train(self, site):
        return Reply({"weights": super().train(site).records["weights"]})

class Whole(Replay):
    def phases(self): return [self.training("own", 1)]

class Trains(Denoiser):
    def denoising(self): return [self.learner.training("train", 1)]
    def train(self, site): return Reply()

class Idle(Denoiser):
    def denoising(self): return [Phase("idle", 1, self.train)]
    def train(self, site): return Reply()

class Misnamed(Replay):
    spec = {"layers": 2}

class Secretive(Replay):
    def before(self): return [Phase("x", 1, self.train, {"more": lambda _: {}})]

class Rebuilt(Denoiser):
    def denoising(self):
        old = self.learner.training("train", 2)
        return [Phase("train", 2, old.step, old.sends, update=old.update)]

class Light(Replay):
    class Own(Options):
        weight: float = 0.1
        T: int = 1
    spec = Spec(options=Own)

class Heavy(Rebuilt):
    class Own(Options):
        weight: float = 5
    spec = Spec(options=Own)

class Random(Replay):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.shift = torch.randn(1).numpy()

    def loss(self, site):
        extra = torch.nn.Module()
        extra.register_buffer("noise", torch.randn(128), persistent=False)
        def loss(batch):
            features = torch.nn.functional.dropout(batch.features + extra.noise)
            logits = batch.model.head(features) + np.random.rand() * batch.logits
            return torch.nn.functional.cross_entropy(logits, batch.labels)
        return loss

    def after(self):
        def shake(records, totals):
            noise = torch.randn(len(records["weights"]["head.bias"])).numpy()
            noise *= np.random.rand()
            return {"classifier": {"head.bias": noise + self.shift}}
        return [Phase("shake", 1, lambda site: Reply(), update=shake)]
"""


@pytest.mark.parametrize("denoiser", ["", "+fedrnc", "+fedrnc-plus"])
def test_a_round_of_ones_own_counts_without_a_summary(write, tmp_path, denoiser):
    write("hooks.py", HOOKS)
    bare, ours = (
        run(tmp_path / name[-4:], {"method": name + denoiser, "tasks": 1})
        for name in ("hooks:Bare", "replay")
    )
    assert bare["weights_sha256"] == ours["weights_sha256"]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("hooks:Whole+fedrnc", "would replace the `phases` of Whole"),
        ("hooks:Trains", "Trains is a denoiser, so its `train` is never called"),
        ("hooks:Bare+hooks:Idle", "the `train` of Bare is never called"),
        ("hooks:Misnamed", "the `spec` of hooks:Misnamed is not a Spec"),
        ("hooks:Secretive", "its phase x sends 'more'; declare that"),
    ],
)
def test_code_that_would_never_run_is_refused(write, tmp_path, method, message):
    write("hooks.py", HOOKS)
    with pytest.raises(UserError, match=message):
        run(tmp_path / "run", {"method": method})


def test_a_plugins_own_randomness_repeats_and_resumes(write, tmp_path):
    write("hooks.py", HOOKS)
    values = {"method": "hooks:Random", "tasks": 1}
    first = run(tmp_path / "a", values)["weights_sha256"]
    assert run_with_stops(tmp_path / "b", values)["weights_sha256"] == first


def test_a_phase_made_from_the_training_phases_parts_trains(write, tmp_path):
    write("hooks.py", HOOKS)
    theirs, ours = (
        run(tmp_path / name[-4:], {"method": name, "tasks": 1})
        for name in ("hooks:Rebuilt", "replay")
    )
    assert theirs["weights_sha256"] == ours["weights_sha256"]


def test_two_plugins_cannot_disagree_on_a_default(write):
    write("hooks.py", HOOKS)
    values = {"method": "hooks:Light+hooks:Heavy", "plugin.t": 3}
    with pytest.raises(
        UserError, match=r"plugin\.weight: the learner and the denoiser"
    ):
        build_settings(values)
    assert build_settings(values | {"plugin.weight": 2}).plugin == {"t": 3, "weight": 2}
