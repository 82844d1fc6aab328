import tomllib
from pathlib import Path

import pytest

from fedrnc.base.errors import UserError
from fedrnc.runs.job import Job
from fedrnc.settings.values import LISTS, PRESETS, flatten, read_values
from fedrnc.strategies.checks import build_settings, defaults
from tests.programs import ROOT


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_valid_and_can_be_overridden(preset):
    settings = build_settings(read_values(preset, ["method=replay", "noise.rate=0.2"]))
    assert (settings.method, settings.noise.rate) == ("replay", 0.2)


def test_a_file_builds_on_a_preset_and_anchors_its_paths(tmp_path):
    file = tmp_path / "run.toml"
    text = (
        'preset = "emnist"\r\n[Data]\r\npath = "here"\r\n[train]\r\nbatch_size = 8\r\n'
    )
    file.write_text(text, encoding="utf-8-sig")
    settings = build_settings(read_values(str(file)))
    assert settings.data.path == tmp_path.resolve() / "here"
    assert (settings.train.batch_size, settings.split.visible) == (8, 4)


def test_an_empty_value_restores_the_default():
    assert build_settings(read_values("emnist", ["tasks="])).tasks is None


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("noise.rte=0.2", "noise.rte: no such setting; did you mean noise.rate?"),
        ("rounds=3", "rounds: no such setting; did you mean train.rounds"),
        ("noise.rate=1.2", "noise.rate: '1.2' is not valid; it should be less than 1"),
        (
            "noise.rate=0,4",
            "noise.rate: '0,4' is not valid; it should be a valid number",
        ),
        ("train.lr=nan", "train.lr: 'nan' is not valid"),
        ("noise.max-rate=0.1", "noise.max-rate: 0.1 is below noise.rate"),
        ("model.name=vgg", "model.name: 'vgg' is unknown; use cnn, "),
        ("model.frozen=true", "model.frozen: cnn starts from random weights"),
        ("method=fedrcn", "method: 'fedrcn' is unknown; use one of fedrnc, "),
        ("method=fedavg+fedrnc", "method: fedavg cannot be combined with a denoiser"),
        ("method=icarl+oracle", "method: 'icarl+oracle' is unknown"),
        ("seed", "--set seed: write KEY=VALUE"),
    ],
)
def test_a_bad_value_gets_one_line(pair, message):
    with pytest.raises(UserError) as caught:
        Job(values=read_values("demo", [pair]), out=Path()).check()
    assert str(caught.value).startswith(message)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"seed = ", "not valid TOML"), ("seed = 1".encode("utf-16"), "save it as UTF-8")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_values(str(tmp_path / "run.toml"))


def test_flowers_run_config_declares_real_keys_and_gives_the_demo():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = flatten(project["tool"]["flwr"]["app"]["config"])
    assert {*declared} - {"preset", "out", "resume"} <= {*defaults()}
    job = Job.from_run_config(declared | {"noise.rate": 0})
    assert job.check() == build_settings(read_values("demo") | {"noise.rate": 0})


def test_repeated_pairs_add_up_for_every_list():
    pairs = ["classes.rename=a=b", "Classes.Rename=c=d,e=f", "seed=1", "seed=2"]
    pairs += [f"{key}={name}" for key in LISTS[1:] for name in ("x", "", "y", "z")]
    settings = build_settings(read_values(None, pairs))
    assert settings.classes.rename == [("a", "b"), ("c", "d"), ("e", "f")]
    assert (settings.classes.drop, settings.seed) == (["y", "z"], 2)
    assert settings.federation.removed == settings.federation.forgotten == {"y", "z"}
