"""A user's own method, by import path."""

import re
import sys
from itertools import chain

import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark.shards import Shard
from fedrnc.launch.plugins import look_for_plugins, stage_plugins
from fedrnc.methods import Replay
from fedrnc.settings.values import build_settings, read_values
from fedrnc.strategies.catalogue import parse_method
from tests.grid import run
from tests.programs import ROOT
from tests.strategies.test_methods import states

PAGE = (ROOT / "docs" / "own-method.md").read_text()
[EXAMPLE] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    names = []

    def module(path, text):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
        names.append(path.removesuffix(".py").replace("/", "."))
        look_for_plugins(None)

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
        truth = [*chain(*Shard(tmp_path / "a/data" / state.notes.site).truth())]
        for row in state.ledger.clean:
            right.append(truth[row] == state.notes.classes[state.ledger.label[row]])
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
    assert parse_method("halve:Halve") == ("replay", "halve:Halve")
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
        parse_method(method)


def test_a_plugins_settings_are_typed_as_toml_spells_them():
    pairs = ["plugin.a=1", "plugin.b=0.5", "plugin.c=true", "plugin.long_name=word"]
    method = Replay(build_settings(read_values(None, pairs)), None)
    found = [method.option(name, 9) for name in ("a", "b", "c", "long_name", "other")]
    assert found == [1, 0.5, True, "word", 9]


def test_a_file_or_a_packages_python_files_are_staged(write, tmp_path):
    write("single.py", EXAMPLE)
    write("several/inner.py", EXAMPLE)
    (tmp_path / "several" / "secret.json").write_text("{}")
    (app := tmp_path / "app").mkdir()
    stage_plugins(["single:Sure+fedrnc", "several.inner:Sure", "numpy:X"], app)
    files = {str(f.relative_to(app)) for f in app.rglob("*") if f.is_file()}
    assert files == {"single.py", "several/inner.py"}
